package named

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-sql-driver/mysql"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/follow"
	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/mylock"
)

// source is one version of a server's settings.
type source = follow.Settings[mysql.Config]

func (s *server) Read(ctx context.Context) follow.Reading[mysql.Config] {
	key := client.ObjectKey{Namespace: s.name.Namespace, Name: s.name.Secret}
	return follow.Read(ctx, s.Secrets, key, key.Name, func(from *corev1.Secret) (*mysql.Config, [][]byte, error) {
		config, err := fromSecret(from.Data)
		if err == nil {
			config.DialFunc = dialer(key.Namespace, s.RefuseLocalHosts)
		}
		return config, nil, err
	})
}

// The server's error numbers.
const (
	serverFull      = 1040
	databaseDenied  = 1044
	accessDenied    = 1045
	unknownDatabase = 1049
	shuttingDown    = 1053
	userFull        = 1203
	overQuota       = 1226
	noPassword      = 1698
	insecure        = 3159
)

// full reports that a server has no room for another connection.
func full(err error) bool {
	answer, answered := errors.AsType[*mysql.MySQLError](err)
	return answered && (answer.Number == serverFull || answer.Number == userFull || answer.Number == overQuota)
}

// diagnose sorts an error by what a person would do about it. The message stays
// the same from one try to the next, since it goes on every waiting pod.
func diagnose(config *mysql.Config, err error) *cause.Cause {
	say := func(reason, format string, args ...any) *cause.Cause {
		return cause.New(reason, "MySQL %s%s", config.Addr, fmt.Sprintf(format, args...))
	}
	for known, reason := range map[error]string{
		mylock.ErrPooled:       v1alpha1.ReasonTransactionPooling,
		mylock.ErrStandby:      v1alpha1.ReasonStandby,
		mylock.ErrMultiPrimary: v1alpha1.ReasonMultiPrimary,
		mylock.ErrTiDB:         v1alpha1.ReasonDatabaseRefused,
		secret.ErrLocalHost:    v1alpha1.ReasonSecretInvalid,
	} {
		if errors.Is(err, known) {
			return say(reason, ": %v", known)
		}
	}
	answer, answered := errors.AsType[*mysql.MySQLError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return say(v1alpha1.ReasonDatabaseUnreachable, " does not answer: check that it is up, and that this is MySQL's port")
	case !answered:
		return say(v1alpha1.ReasonDatabaseUnreachable, " is unreachable: %v", secret.RootCause(err))
	case answer.Number == shuttingDown:
		return say(v1alpha1.ReasonDatabaseUnreachable, " is unreachable: %s", answer.Message)
	case answer.Number == accessDenied || answer.Number == noPassword:
		return say(v1alpha1.ReasonAuthenticationFailed, " refused the login: %s%s", answer.Message, secret.PasswordHint(config.Passwd))
	case answer.Number == unknownDatabase || answer.Number == databaseDenied:
		return say(v1alpha1.ReasonDatabaseRefused, ": %s: a named lock needs no database, so you can leave that out of the Secret", answer.Message)
	case answer.Number == insecure:
		return say(v1alpha1.ReasonDatabaseRefused, " takes only TLS: set ssl-mode=REQUIRED")
	default:
		return say(v1alpha1.ReasonDatabaseRefused, ": %s (error %d)", answer.Message, answer.Number)
	}
}
