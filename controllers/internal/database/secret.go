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

// The keys that operators and people write each setting under, best first.
var (
	urlKeys     = []string{"uri", "url", "fqdn-uri", "dsn", "DATABASE_URL", "DBLOCK_DATABASE_URL"}
	settingKeys = map[string][]string{
		"host":     {"host", "endpoint"},
		"port":     {"port"},
		"dbname":   {"dbname", "database"},
		"user":     {"username", "user"},
		"password": {"password"},
		"sslmode":  {"sslmode"},
	}
)

// settingsOf takes what the connection string says, and the rest from single keys.
// The string is under the first of urlKeys that there is.
func settingsOf(d secret.Data, urlKeys []string) (settings, error) {
	s := settings{}
	key, text, err := d.First(urlKeys)
	if err != nil {
		return nil, err
	} else if key != "" {
		if s, err = parseConnString(text); err != nil {
			return nil, fmt.Errorf("has a key %q that is %w", key, err)
		}
	}
	for setting, keys := range settingKeys {
		if s[setting] != "" {
			continue
		}
		if s[setting], err = d.Value(keys); err != nil {
			return nil, err
		}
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
