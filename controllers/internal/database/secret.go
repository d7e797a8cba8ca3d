package database

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/controllers/internal/secret"
)

// The keys that operators and people write each setting under, best first. These must be exact, since an
// application's Secret has a PORT of its own. The keys for the database's name and TLS may have any spelling.
var (
	urlKeys   = []string{"uri", "url", "fqdn-uri", "dsn", "DATABASE_URL", "DBLOCK_DATABASE_URL"}
	loginKeys = map[string][]string{
		"host":     {"host", "endpoint"},
		"port":     {"port"},
		"user":     {"username", "user"},
		"password": {"password"},
	}
)

// settingsOf takes what the connection string says, and the rest from single keys.
// The string is under the first of urlKeys that there is.
func settingsOf(d secret.Data, urlKeys []string) (settings, error) {
	urlKey, text, err := d.First(urlKeys)
	if err != nil {
		return nil, err
	}
	all, err := parseConnString(text)
	if err != nil {
		return nil, fmt.Errorf("has a key %q that is %w", urlKey, err)
	}
	for key, value := range d.Others(urlKey) {
		// CloudNativePG gives its superuser the dbname *, for any.
		if value == "*" && urlKey != "" {
			continue
		}
		others := []written{{key, value}}
		// A second connection string must agree with the first on the database's name and on TLS.
		if slices.Contains(urlKeys, key) && (scheme.MatchString(value) || keyword.MatchString(value)) {
			if others, err = parseConnString(value); err != nil {
				return nil, fmt.Errorf("has a key %q that is %w", key, err)
			}
		}
		for _, each := range others {
			if setting := libpqName(each.name); setting == "" || mustAgree(setting) {
				all = append(all, each)
			}
		}
	}
	s, err := respell(all)
	if err != nil {
		return nil, err
	}
	for setting, keys := range loginKeys {
		if s[setting] != "" {
			continue
		}
		if s[setting], err = d.Value(keys); err != nil {
			return nil, err
		}
	}
	// pgx's default, prefer, would neither use the CA nor insist on TLS. A service file may have a mode of its own.
	if d.Has(corev1.ServiceAccountRootCAKey) && s["service"] == "" {
		s["sslmode"] = cmp.Or(s["sslmode"], "require")
	}
	s.splitHost()
	return s, nil
}

// complete refuses settings that would be filled in from the controller's own pod.
func (s settings) complete(d secret.Data, urlKeys []string) error {
	switch {
	case s["host"] == "":
		return errNoHost
	case s["user"] == "":
		return errors.New(`lacks the key "username" (or a user in its URL)`)
	case !d.Has(corev1.TLSCertKey) && !d.Has("password") && !slices.ContainsFunc(urlKeys, d.Has):
		return errors.New(`lacks the key "password"`)
	}
	if err := s.checkName(); err != nil {
		return err
	}
	s["dbname"] = cmp.Or(s["dbname"], s["user"])
	return nil
}

var errNoHost = errors.New(`lacks the key "host" (or "uri", with a URL that names the host)`)

// splitHost is for the providers that write the endpoint with its port.
func (s settings) splitHost() {
	if host, port, err := net.SplitHostPort(s["host"]); err == nil && !strings.ContainsAny(host, ",/") {
		s["host"], s["port"] = host, port
	}
}
