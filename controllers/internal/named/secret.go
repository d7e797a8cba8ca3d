package named

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/go-sql-driver/mysql"

	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/internal/mysqlconf"
)

// The keys that operators and people write each setting under, best first.
var (
	urlKeys      = []string{"uri", "url", "dsn", "jdbc-uri", "DATABASE_URL", "MYSQL_URL"}
	hostKeys     = []string{"host", "endpoint", "MYSQL_HOST"}
	portKeys     = []string{"port", "MYSQL_PORT"}
	userKeys     = []string{"username", "user", "MYSQL_USER"}
	passwordKeys = []string{"password", "MYSQL_PASSWORD"}
	databaseKeys = []string{"database", "dbname", "MYSQL_DATABASE"}
)

// fromSecret takes what the connection string says, and the rest from single keys. It passes on
// nothing else, so no Secret can have the driver reach a file or a socket. Its errors follow the Secret's name.
func fromSecret(data secret.Data) (*mysql.Config, error) {
	var s, single mysqlconf.Settings
	key, text, err := data.First(urlKeys)
	if err != nil {
		return nil, err
	} else if key != "" {
		if s, err = mysqlconf.Parse(text); err != nil {
			return nil, fmt.Errorf("has a key %q that is %w", key, err)
		}
	}
	var address string
	for _, setting := range []struct {
		into *string
		keys []string
	}{
		{&address, hostKeys}, {&single.Port, portKeys}, {&single.User, userKeys}, {&single.Password, passwordKeys},
		{&single.Database, databaseKeys},
	} {
		if *setting.into, err = data.Value(setting.keys); err != nil {
			return nil, err
		}
	}
	for name, value := range data.Others(key) {
		if slices.Contains(urlKeys, name) && mysqlconf.IsMySQL(value) {
			if err := s.AddTLSOf(value); err != nil {
				return nil, fmt.Errorf("has a key %q that is %w", name, err)
			}
		} else if err := s.AddTLS(name, value); err != nil {
			return nil, err
		}
	}
	single.SetAddress(address)
	s.Host, s.Port, s.Database = cmp.Or(s.Host, single.Host), cmp.Or(s.Port, single.Port), cmp.Or(s.Database, single.Database)
	s.User, s.Password = cmp.Or(s.User, single.User), cmp.Or(s.Password, single.Password)

	roots, own, err := data.Certificates()
	switch {
	case err != nil:
		return nil, err
	case s.Local != "":
		return nil, fmt.Errorf("sets %s, and may not name the controller's files or sockets: put certificates in the keys ca.crt, tls.crt and tls.key", s.Local)
	case s.Host == "":
		return nil, errors.New(`lacks the key "host" (or "uri", with a URL that names the host)`)
	case strings.ContainsAny(s.Host, `/\@ ,()`):
		return nil, errors.New("has a host that is not one host name or address (a socket path is not allowed)")
	case s.User == "":
		return nil, errors.New(`lacks the key "username" (or a user in its URL)`)
	}
	config, err := s.Config(roots, own)
	if err != nil {
		return nil, fmt.Errorf("has %w", err)
	}
	return config, nil
}

// dialer reaches a host as the Secret's namespace would.
func dialer(namespace string, refuseLocal bool) func(ctx context.Context, network, address string) (net.Conn, error) {
	var d net.Dialer
	if refuseLocal {
		d.Control = func(_, address string, _ syscall.RawConn) error { return secret.RefuseLocal(address) }
	}
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		conn, err := d.DialContext(ctx, "tcp", net.JoinHostPort(secret.Qualify(host, namespace), port))
		if err != nil {
			return nil, err
		}
		return &rationed{Conn: conn}, nil
	}
}

// longestReply is ample. The server is the tenant's, and the memory is everyone's.
const longestReply = 1 << 20

var errTooLong = errors.New("the server's reply is too long")

// rationed fails a reply that is too long.
type rationed struct {
	net.Conn
	read atomic.Int64
}

func (r *rationed) Write(p []byte) (int, error) {
	r.read.Store(0)
	return r.Conn.Write(p)
}

func (r *rationed) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if r.read.Add(int64(n)) > longestReply {
		return 0, errTooLong
	}
	return n, err
}
