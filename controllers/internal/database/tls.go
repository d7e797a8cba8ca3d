package database

import (
	"cmp"
	"crypto/tls"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/internal/trust"
)

// addCertificates gives every TLS attempt of config the Secret's CA and client
// certificate, in place of any from files.
func addCertificates(config *pgx.ConnConfig, sslmode string, data secret.Data) error {
	roots, own, err := data.Certificates()
	if err != nil {
		return err
	}
	attempts := []*tls.Config{config.TLSConfig}
	for _, fallback := range config.Fallbacks {
		attempts = append(attempts, fallback.TLSConfig)
	}
	for _, attempt := range attempts {
		if attempt == nil {
			continue
		}
		if attempt.RootCAs = cmp.Or(roots, attempt.RootCAs); own != nil {
			attempt.Certificates = own
		}
		// As in libpq, require verifies the chain once there is a CA to do it with.
		if sslmode == "require" && roots != nil {
			attempt.VerifyConnection = trust.VerifyChain(roots)
		}
	}
	return nil
}
