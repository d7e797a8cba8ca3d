package database

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/pglock"
)

// settings are a connection's, by libpq's names.
type settings map[string]string

// harmless are the settings that anyone may make. Any other, such as a driver's
// pool size, is ignored, unless it is in fileSettings or ownSettings.
var harmless = []string{
	"host", "port", "dbname", "user", "password", "sslmode", "sslsni", "sslnegotiation", "sslcertmode", "sslpassword",
	"channel_binding", "require_auth", "application_name", "options", "target_session_attrs",
}

var fileSettings = []string{"passfile", "service", "servicefile", "sslcert", "sslkey", "sslrootcert", "sslcrl"}

// choices are checked here, since pgx's errors can't be shown, and it takes some wrong values for "off".
var choices = map[string][]string{
	"channel_binding":      {"require", "prefer", "disable"},
	"sslcertmode":          {"require", "allow", "disable"},
	"sslnegotiation":       {"postgres", "direct"},
	"sslsni":               {"1", "0"},
	"target_session_attrs": {"read-write", "any", "read-only", "primary", "standby", "prefer-standby"},
}

const encodeAdvice = "in a URL, percent-encode any @ : / ? # % in the password"

// config passes on the settings that are allowed, and those of a Secret's keys that are certificates.
func (s settings) config(allowed []string, data secret.Data) (*pgx.ConnConfig, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	config, err := pglock.ParseConfig(s.keywords(allowed))
	if err != nil {
		return nil, errors.New("has a host, dbname or TLS setting that is not valid; " + encodeAdvice)
	}
	return config, addCertificates(config, s["sslmode"], data)
}

// useSystemRoots spells out sslrootcert=system, which names no file.
func (s settings) useSystemRoots() {
	if s["sslrootcert"] == "system" {
		s["sslrootcert"], s["sslmode"] = "", "verify-full"
	}
}

func (s settings) check() error {
	for port := range strings.SplitSeq(s["port"], ",") {
		if n, err := strconv.ParseUint(port, 10, 16); port != "" && (err != nil || n == 0) {
			return errors.New("has a port that is not a number from 1 to 65535; " + encodeAdvice)
		}
	}
	// Messages show the name, and a connection string in its place may have a password.
	if strings.Contains(s["dbname"], "=") || strings.Contains(s["dbname"], "://") {
		return errors.New(`has a connection string where the database's name should be: put it in the key "uri"`)
	}
	if strings.Contains(s["dbname"], "\x00") {
		return errors.New("has a database's name with zero bytes in it, as a file in UTF-16 has: save it as UTF-8")
	}
	for _, setting := range slices.Sorted(maps.Keys(choices)) {
		if s[setting] != "" && !slices.Contains(choices[setting], s[setting]) {
			return fmt.Errorf("has a %s that is none of %s", setting, strings.Join(choices[setting], ", "))
		}
	}
	return nil
}

// keywords also blanks the files that are not allowed, which pgx would look for in the home directory.
func (s settings) keywords(allowed []string) string {
	var pairs []string
	for _, file := range []string{"passfile", "sslcert", "sslkey", "sslrootcert"} {
		if !slices.Contains(allowed, file) {
			pairs = append(pairs, file+"=''")
		}
	}
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	for _, setting := range slices.Sorted(maps.Keys(s)) {
		if slices.Contains(allowed, setting) && s[setting] != "" {
			pairs = append(pairs, fmt.Sprintf("%s='%s'", setting, quote.Replace(s[setting])))
		}
	}
	return strings.Join(pairs, " ")
}

// Address says where a configuration leads, with no credentials.
func Address(config *pgx.ConnConfig) string {
	hosts := []string{net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))}
	for _, fallback := range config.Fallbacks {
		hosts = append(hosts, net.JoinHostPort(fallback.Host, strconv.Itoa(int(fallback.Port))))
	}
	return strings.Join(slices.Compact(hosts), ",") + "/" + cmp.Or(config.Database, config.User)
}
