package database

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"

	"dblock.dev/dblock/internal/mysqlconf"
	"dblock.dev/dblock/internal/spelling"
	"dblock.dev/dblock/pglock"
)

// written is a setting as a connection string or a Secret's key spells it.
type written struct{ name, value string }

var scheme = regexp.MustCompile(`(?i)^(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://`)

// parseConnString splits a URL or a keyword string into its settings. pgx can't
// be asked to: its parser opens the files that a string names, and hides which
// settings were left out.
func parseConnString(text string) (all []written, err error) {
	switch prefix := scheme.FindString(text); {
	case prefix != "":
		all, err = parseURL(text[len(prefix):])
	case mysqlconf.IsMySQL(text):
		err = errMySQL
	default:
		all, err = parseKeywords(text)
	}
	for _, each := range all {
		isPassword := strings.HasSuffix(strings.ToLower(each.name), "password")
		if !isPassword && spelling.RunsOn(each.name+"="+each.value) {
			return nil, pglock.ErrConnString
		}
	}
	return all, err
}

var errMySQL = errors.New("for MySQL, and the ledger is always in PostgreSQL: " +
	"to hold a MySQL lock too, name this Secret in spec.mutexes[].mysql.secretRef instead (docs/mysql.md)")

// net/url refuses a list of hosts, and characters that libpq allows in a password.
var urlParts = regexp.MustCompile(`(?s)^(?:([^:@/]*)(?::([^@/]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?$`)

// urlPath is what messages call the database in a URL's path.
const urlPath = "the URL's path"

func parseURL(text string) ([]written, error) {
	parts := urlParts.FindStringSubmatch(text)
	var hosts, ports []string
	for address := range strings.SplitSeq(parts[3], ",") {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host = strings.Trim(address, "[]")
		}
		hosts, ports = append(hosts, host), append(ports, port)
	}
	all := []written{
		{"user", parts[1]}, {"password", parts[2]}, {urlPath, parts[4]},
		{"host", strings.Join(hosts, ",")}, {"port", strings.Join(ports, ",")},
	}
	// With an unescaped / or ?, the rest of the password lands in parts that messages show.
	if strings.Contains(parts[4]+strings.SplitN(parts[5], "=", 2)[0], "@") {
		return nil, pglock.ErrConnString
	}
	for parameter := range strings.SplitSeq(parts[5], "&") {
		if name, value, ok := strings.Cut(parameter, "="); ok {
			all = append(all, written{name, value})
		} else if parameter != "" {
			return nil, pglock.ErrConnString
		}
	}
	for i, each := range all {
		name, nameErr := url.QueryUnescape(each.name)
		value, valueErr := url.PathUnescape(each.value)
		if nameErr != nil || valueErr != nil {
			return nil, pglock.ErrConnString
		}
		all[i] = written{name, value}
	}
	return all, nil
}

var (
	keyword = regexp.MustCompile(`(?s)^([\w-]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))\s*`)
	escape  = regexp.MustCompile(`(?s)\\(.)`)
)

func parseKeywords(text string) (all []written, _ error) {
	for text != "" {
		match := keyword.FindStringSubmatch(text)
		if match == nil || strings.HasPrefix(match[3], "'") {
			return nil, pglock.ErrConnString
		}
		all = append(all, written{match[1], escape.ReplaceAllString(match[2]+match[3], "$1")})
		text = text[len(match[0]):]
	}
	return all, nil
}
