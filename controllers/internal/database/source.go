package database

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/follow"
)

// source is one version of a database's settings.
type source = follow.Settings[pgx.ConnConfig]

// load reads a database's settings as they are now.
func (o Options) load(ctx context.Context, ref Ref) (read follow.Reading[pgx.ConnConfig]) {
	switch {
	case !ref.Own():
		return follow.Read(ctx, o.Secrets, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Secret}, ref.Secret, o.parseTenants)
	case o.Own != nil:
		read.Config = o.Own
	case o.OwnSource.Secret == "":
		read.Problem = noDatabase("set its --database-secret or DBLOCK_DATABASE_URL")
	default:
		key := client.ObjectKey{Namespace: o.OwnSource.Namespace, Name: o.OwnSource.Secret}
		read = follow.Read(ctx, o.Secrets, key, key.String(), func(from *corev1.Secret) (*pgx.ConnConfig, [][]byte, error) {
			return o.OwnSource.read(from.Data)
		})
		if read.Problem.Is(v1alpha1.ReasonSecretNotFound) {
			read.Problem = noDatabase(fmt.Sprintf("create the Secret %s in namespace %s", key.Name, key.Namespace))
		}
	}
	return read
}

func noDatabase(cure string) *cause.Cause {
	return cause.New(v1alpha1.ReasonNoDatabase, "the controller has no database of its own: %s, or use a DBLock with spec.database.secretRef", cure)
}

func (o Options) parseTenants(from *corev1.Secret) (config *pgx.ConnConfig, files [][]byte, err error) {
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
