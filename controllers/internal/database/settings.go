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
	"host", "port", "dbname", "user", "password", "sslmode", "sslsni", "sslnegotiation",
	"channel_binding", "require_auth", "application_name", "options", "target_session_attrs",
}

var fileSettings = []string{"passfile", "service", "servicefile", "sslcert", "sslkey", "sslrootcert", "sslcrl"}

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
	if !slices.Contains([]string{"", "disable", "allow", "prefer", "require", "verify-ca", "verify-full"}, s["sslmode"]) {
		return errors.New("has an sslmode that is none of disable, allow, prefer, require, verify-ca and verify-full")
	}
	if !slices.Contains([]string{"", "any", "read-write", "read-only", "primary", "standby", "prefer-standby"}, s["target_session_attrs"]) {
		return errors.New("has a target_session_attrs that libpq doesn't know: use read-write, or leave it out")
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
