package database

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"

	"dblock.dev/dblock/internal/mysqlconf"
	"dblock.dev/dblock/pglock"
)

// parseConnString splits a URL or a keyword string into its settings. pgx can't
// be asked to: its parser opens the files that a string names, and hides which
// settings were left out.
func parseConnString(text string) (settings, error) {
	for _, scheme := range []string{"postgres://", "postgresql://", "jdbc:postgresql://"} {
		if rest, ok := strings.CutPrefix(text, scheme); ok {
			return parseURL(rest)
		}
	}
	if mysqlconf.IsMySQL(text) {
		return nil, errMySQL
	}
	return parseKeywords(text)
}

var errMySQL = errors.New("for MySQL, and the ledger is always in PostgreSQL: " +
	"to hold a MySQL lock too, name this Secret in spec.mutexes[].mysql.secretRef instead (docs/mysql.md)")

// net/url refuses a list of hosts, and characters that libpq allows in a password.
var urlParts = regexp.MustCompile(`(?s)^(?:([^:@/]*)(?::([^@/]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?$`)

func parseURL(text string) (settings, error) {
	parts := urlParts.FindStringSubmatch(text)
	var hosts, ports []string
	for address := range strings.SplitSeq(parts[3], ",") {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host = strings.Trim(address, "[]")
		}
		hosts, ports = append(hosts, host), append(ports, port)
	}
	settings := map[string]string{
		"user": parts[1], "password": parts[2], "dbname": parts[4],
		"host": strings.Join(hosts, ","), "port": strings.Join(ports, ","),
	}
	// With an unescaped / or ?, the rest of the password lands in parts that messages show.
	if strings.Contains(parts[4]+strings.SplitN(parts[5], "=", 2)[0], "@") {
		return nil, pglock.ErrConnString
	}
	for parameter := range strings.SplitSeq(parts[5], "&") {
		if name, value, ok := strings.Cut(parameter, "="); ok {
			settings[name] = value
		} else if parameter != "" {
			return nil, pglock.ErrConnString
		}
	}
	for name, value := range settings {
		decoded, err := url.PathUnescape(value)
		if err != nil {
			return nil, pglock.ErrConnString
		}
		settings[name] = decoded
	}
	if settings["ssl"] == "true" && settings["sslmode"] == "" {
		settings["sslmode"] = "require"
	}
	return settings, nil
}

var (
	keyword = regexp.MustCompile(`(?s)^(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))\s*`)
	escape  = regexp.MustCompile(`(?s)\\(.)`)
)

func parseKeywords(text string) (settings, error) {
	settings := map[string]string{}
	for text != "" {
		match := keyword.FindStringSubmatch(text)
		if match == nil || strings.HasPrefix(match[3], "'") {
			return nil, pglock.ErrConnString
		}
		name := match[1]
		if name == "database" {
			name = "dbname"
		}
		settings[name] = escape.ReplaceAllString(match[2]+match[3], "$1")
		text = text[len(match[0]):]
	}
	return settings, nil
}
