package follow

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/secret"
)

const readTimeout = 5 * time.Second

// Settings are one version of what a Secret says.
type Settings[C any] struct {
	Config *C
	// Version changes with the Secret's data, and not with its labels.
	Version [sha256.Size]byte
}

// Reading has settings or a problem.
type Reading[C any] struct {
	Settings[C]
	Problem *cause.Cause
	// Unanswered: the problem is the API server's.
	Unanswered bool
}

// Parser turns a Secret into a driver's configuration. It also returns the contents of any files that the
// Secret names, since a change to one is a rotation too. Its errors follow the Secret's name.
type Parser[C any] func(*corev1.Secret) (config *C, files [][]byte, err error)

// Read reads a Secret as it is now. name is what messages call it.
func Read[C any](ctx context.Context, secrets client.Reader, key client.ObjectKey, name string, parse Parser[C]) Reading[C] {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var found corev1.Secret
	switch err := secrets.Get(ctx, key, &found); {
	case apierrors.IsNotFound(err):
		return Reading[C]{Problem: cause.New(v1alpha1.ReasonSecretNotFound, "Secret %s does not exist in namespace %s: create it", key.Name, key.Namespace)}
	case err != nil:
		return Reading[C]{Problem: cause.New(v1alpha1.ReasonSecretInvalid, "Secret %s can't be read: %v", name, secret.RootCause(err)), Unanswered: true}
	}
	config, files, err := parse(&found)
	if err != nil {
		return Reading[C]{Problem: cause.New(v1alpha1.ReasonSecretInvalid, "Secret %s %v", name, err)}
	}
	// fmt prints a map in the order of its keys.
	return Reading[C]{Settings: Settings[C]{Config: config, Version: sha256.Sum256(fmt.Appendf(nil, "%q %q", found.Data, files))}}
}
