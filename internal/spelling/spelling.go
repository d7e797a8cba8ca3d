// Package spelling reads the settings that each driver spells its own way: TLS, for PostgreSQL and MySQL, and
// the database's name, for PostgreSQL. It serves a URL's parameters, a keyword string and a Secret's keys.
package spelling

import (
	"regexp"
	"strings"
)

var separators = strings.NewReplacer("-", "", "_", "", ".", "", " ", "")

// Fold makes one word of ssl-mode, SSL_MODE and sslMode.
func Fold(text string) string { return separators.Replace(strings.ToLower(text)) }

var runOn = regexp.MustCompile(`[;?&][\w -]+=`)

// RunsOn reports whether NAME=VALUE has a further setting in it, after the wrong separator.
// That one would be lost, or shown in a message even if it is the password.
func RunsOn(setting string) bool { return runOn.MatchString(setting) }

// Product is a kind of server. It matches what environment variables put before a setting's name.
type Product struct{ prefix *regexp.Regexp }

// The products.
var (
	PostgreSQL = Product{regexp.MustCompile(`^(postgresql|postgres|pg)?(database|db)*`)}
	MySQL      = Product{regexp.MustCompile(`^(mysql|mariadb)?(database|db)*`)}
)

// Bare folds a name and drops its prefix, so that PGSSLMODE and DB_SSL_MODE are both sslmode.
func (p Product) Bare(name string) string { return p.prefix.ReplaceAllString(Fold(name), "") }

var databaseName = regexp.MustCompile(`(database|db)(name|$)|^(initial)?catalog$`)

// MayNameDatabase reports whether a name is that of some database, such as DB_NAME or REDIS_DB.
func MayNameDatabase(name string) bool { return databaseName.MatchString(Fold(name)) }

// NamesDatabase reports whether a name is that of this product's database, such as DB_NAME or POSTGRES_DB.
func (p Product) NamesDatabase(name string) bool {
	bare := p.Bare(name)
	return MayNameDatabase(name) && (bare == "" || bare == "name")
}
