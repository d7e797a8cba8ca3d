package mysqlconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"dblock.dev/dblock/internal/spelling"
	"dblock.dev/dblock/internal/trust"
)

// AddTLS takes a parameter or a Secret's key into account, as [spelling.TLS.Add] does.
func (s *Settings) AddTLS(name, value string) error {
	return s.TLS.Add(spelling.MySQL, name, plainMode(spelling.Fold(name), value))
}

// AddTLSOf takes the TLS settings of a second connection string into account. Its errors are those of [Parse].
func (s *Settings) AddTLSOf(text string) error {
	second, err := parse(text, s.TLS)
	s.TLS = second.TLS
	return err
}

// plainMode rewrites the values that only one driver knows.
func plainMode(name, value string) string {
	folded := spelling.Fold(value)
	isOwn := value != "" && !spelling.IsTLSValue(value)
	switch {
	case name == "tls" && (isOwn || folded == "true" || folded == "1"):
		// The Go driver verifies the host's name, and takes the name of settings that only the application has.
		return "verify-full"
	case name == "ssl" && strings.Contains(strings.ReplaceAll(value, " ", ""), `"rejectUnauthorized":false`):
		return "require"
	case name == "ssl" && isOwn:
		// Node's drivers take JSON or a profile's name, and verify unless it says otherwise.
		return "verify-ca"
	default:
		return value
	}
}

// Config returns the driver's settings. It lets a server read no file. As in the mysql client,
// a CA is used to verify the server unless the mode says otherwise. roots and own may be nil.
func (s Settings) Config(roots *x509.CertPool, own []tls.Certificate) (*mysql.Config, error) {
	port := cmp.Or(s.Port, "3306")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, errors.New("a port that is not a number from 1 to 65535")
	}
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", net.JoinHostPort(cmp.Or(s.Host, "localhost"), port), s.Database
	config.User, config.Passwd = s.User, s.Password

	mode := s.TLS.Mode
	if roots != nil && (mode == spelling.Unset || mode == spelling.Require) {
		mode = spelling.VerifyCA
	}
	if mode != spelling.Disable {
		config.TLS = &tls.Config{ServerName: s.Host, RootCAs: roots, Certificates: own, InsecureSkipVerify: mode != spelling.VerifyFull}
		config.AllowFallbackToPlaintext = mode < spelling.Require
	}
	if mode == spelling.VerifyCA {
		config.TLS.VerifyConnection = trust.VerifyChain(roots)
	}
	return config, nil
}
