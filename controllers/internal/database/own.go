package database

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/pglock"
)

// OwnSource says where the settings of the controller's own database are. They are
// read as a tenant's are, but may also name files and sockets.
type OwnSource struct {
	// Namespace and Secret name a Secret, if there is one.
	Namespace, Secret string
	// Key, if set, has the connection string, in place of the usual keys.
	Key string
	// Each of these that is set replaces what the Secret says.
	Host, Port, Database, User string
}

// ownSettings are all that the controller's own database may be given.
var ownSettings = slices.Concat(harmless, fileSettings, []string{"connect_timeout", "role", "krbsrvname", "krbspn"})

// Parse reads a connection string that is in no Secret, and takes what that leaves
// out from the PG* variables. Its errors follow the string's name, and quote no value.
func (o OwnSource) Parse(text string) (*pgx.ConnConfig, error) {
	all, err := parseConnString(secret.Tidy(text))
	if err != nil {
		return nil, fmt.Errorf("is %w", err)
	}
	s, err := respell(all)
	if err != nil {
		return nil, err
	}
	s.splitHost()
	o.override(s)
	if err := s.checkName(); err != nil {
		return nil, err
	}
	return s.ownConfig(nil)
}

// read also returns the files that the settings name, since a change to one is a rotation too.
func (o OwnSource) read(data secret.Data) (*pgx.ConnConfig, [][]byte, error) {
	keys := urlKeys
	if o.Key != "" {
		if keys = []string{o.Key}; !data.Has(o.Key) {
			return nil, nil, fmt.Errorf("lacks the key %q, which --database-secret-key names", o.Key)
		}
	}
	s, err := settingsOf(data, keys)
	if err != nil {
		return nil, nil, err
	}
	o.override(s)
	if s["service"] == "" {
		if err := s.complete(data, keys); errors.Is(err, errNoHost) {
			return nil, nil, fmt.Errorf("%w: add it, or set --database-host, which is the chart's database.host", err)
		} else if err != nil {
			return nil, nil, err
		}
	}
	config, err := s.ownConfig(data)
	files, _ := s.files()
	return config, files, err
}

func (o OwnSource) override(s settings) {
	given := settings{"host": secret.Tidy(o.Host), "port": secret.Tidy(o.Port), "dbname": secret.Tidy(o.Database), "user": secret.Tidy(o.User)}
	given.splitHost()
	if given["host"] != "" && strings.Contains(s["port"], ",") {
		// Those were the ports of other hosts.
		s["port"] = ""
	}
	for setting, value := range given {
		if value != "" {
			s[setting] = value
		}
	}
}

func (s settings) ownConfig(data secret.Data) (*pgx.ConnConfig, error) {
	s.useSystemRoots()
	if s["sslcrl"] != "" {
		return nil, errors.New("sets sslcrl, and dblock can't check a revocation list")
	}
	if _, err := s.files(); err != nil {
		return nil, err
	}
	return s.config(ownSettings, data)
}

// files reads the certificates and keys that the settings name. pgx would fail
// too, but its errors can't be shown.
func (s settings) files() (contents [][]byte, err error) {
	for _, setting := range []string{"sslrootcert", "sslcert", "sslkey"} {
		if s[setting] == "" || s["sslmode"] == "disable" {
			continue
		}
		content, err := os.ReadFile(s[setting])
		if err != nil {
			return nil, fmt.Errorf("sets %s to a file that can't be read: %w", setting, secret.RootCause(err))
		}
		contents = append(contents, content)
	}
	return contents, nil
}

// Reach connects once to the controller's own database, and returns what would keep it
// from granting there, or nil. It changes nothing, so a replica that stands by can ask too.
func Reach(ctx context.Context, options Options) *cause.Cause {
	wanted := options.load(ctx, Ref{})
	if wanted.Problem != nil {
		return wanted.Problem
	}
	session, err := pglock.ConnectConfig(ctx, wanted.Config)
	if err != nil {
		return diagnoseWith(wanted.Config, err)
	}
	defer session.Close()
	var usable bool
	err = session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		// Any other trouble with a ledger is for the working replica to report.
		if found, err := schema.Current().Inspect(ctx, conn); err == nil && found.State == schema.Missing && found.Publication != "" {
			return &schema.MigrationError{Installation: found}
		}
		return conn.QueryRow(ctx, `select coalesce(has_schema_privilege(to_regnamespace('dblock'), 'usage'),
			has_database_privilege(current_database(), 'create'))`).Scan(&usable)
	})
	if err != nil {
		return diagnoseWith(wanted.Config, err)
	} else if !usable {
		return cause.New(v1alpha1.ReasonDatabaseRefused, "database %s: %s", Address(wanted.Config), rightsAdvice)
	}
	return nil
}
