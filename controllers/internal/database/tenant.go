package database

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/controllers/internal/secret"
)

// ClearEnvironment unsets the process's PG* variables, which pgx would merge into
// every Secret's settings. Call it once the controller's own URL is parsed.
func ClearEnvironment() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") {
			_ = os.Unsetenv(name)
		}
	}
}

// fromSecret reads a tenant's Secret, which may reach nothing of the controller's own.
func fromSecret(from *corev1.Secret) (*pgx.ConnConfig, error) {
	data := secret.Data(from.Data)
	s, err := settingsOf(data, urlKeys)
	if err != nil {
		return nil, err
	}
	s.useSystemRoots()
	for _, setting := range fileSettings {
		if s[setting] != "" {
			return nil, fmt.Errorf("sets %s, and may not name the controller's files: put certificates in the keys ca.crt, tls.crt and tls.key", setting)
		}
	}
	if err := s.complete(data, urlKeys); err != nil {
		return nil, err
	}
	for host := range strings.SplitSeq(s["host"], ",") {
		// pgx takes a path, or an empty host, for a socket in the controller's own file system.
		if host == "" || strings.ContainsAny(host, `/\@ `) {
			return nil, errors.New("has a host that is not a host name or address (a socket path is not allowed); " + encodeAdvice)
		}
	}
	config, err := s.config(harmless, data)
	if err != nil {
		return nil, err
	}
	// The server is the tenant's, and the memory is everyone's.
	config.MaxProtocolMessageBodyLen = 16 << 20
	lookup := config.LookupFunc
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		return lookup(ctx, secret.Qualify(host, from.Namespace))
	}
	return config, nil
}

func refuseLocal(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := secret.RefuseLocal(address); err != nil {
			return nil, err
		}
		return dial(ctx, network, address)
	}
}
