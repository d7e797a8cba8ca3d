package database

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/secret"
)

const readTimeout = 5 * time.Second

// source is one version of a database's settings.
type source struct {
	config *pgx.ConnConfig
	// version changes with a Secret's data, and not with its labels.
	version [sha256.Size]byte
}

// load reads a database's settings as they are now. answered is false if the
// problem is the API server's.
func (o Options) load(ctx context.Context, ref Ref) (_ source, _ *Problem, answered bool) {
	key := client.ObjectKey{Namespace: ref.Namespace, Name: ref.Secret}
	switch {
	case !ref.Own():
	case o.Own != nil:
		return source{config: o.Own}, nil, true
	case o.OwnSource.Secret == "":
		return source{}, noDatabase("set its --database-secret or DBLOCK_DATABASE_URL"), true
	default:
		key = client.ObjectKey{Namespace: o.OwnSource.Namespace, Name: o.OwnSource.Secret}
	}

	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	name := key.Name
	if ref.Own() {
		name = key.String()
	}
	var found corev1.Secret
	err := o.Secrets.Get(ctx, key, &found)
	switch {
	case apierrors.IsNotFound(err) && ref.Own():
		return source{}, noDatabase(fmt.Sprintf("create the Secret %s in namespace %s", key.Name, key.Namespace)), true
	case apierrors.IsNotFound(err):
		return source{}, problemf(v1alpha1.ReasonSecretNotFound, "Secret %s does not exist in namespace %s: create it", key.Name, key.Namespace), true
	case err != nil:
		return source{}, problemf(v1alpha1.ReasonSecretInvalid, "Secret %s can't be read: %v", name, secret.RootCause(err)), false
	}
	config, files, err := o.read(ref, &found)
	if err != nil {
		return source{}, problemf(v1alpha1.ReasonSecretInvalid, "Secret %s %v", name, err), true
	}
	// fmt prints a map in the order of its keys.
	return source{config: config, version: sha256.Sum256(fmt.Appendf(nil, "%q %q", found.Data, files))}, nil, true
}

func noDatabase(cure string) *Problem {
	return problemf(v1alpha1.ReasonNoDatabase, "the controller has no database of its own: %s, or use a DBLock with spec.database.secretRef", cure)
}

func (o Options) read(ref Ref, from *corev1.Secret) (config *pgx.ConnConfig, files [][]byte, err error) {
	if ref.Own() {
		return o.OwnSource.read(from.Data)
	}
	if config, err = fromSecret(from); err != nil {
		return nil, nil, err
	}
	if o.Dial != nil {
		config.DialFunc = o.Dial
	}
	if o.RefuseLocalHosts {
		config.DialFunc = refuseLocal(config.DialFunc)
	}
	return config, nil, nil
}
