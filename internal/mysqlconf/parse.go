// Package mysqlconf reads MySQL connection strings, in the forms that applications have them.
package mysqlconf

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"

	"dblock.dev/dblock/internal/spelling"
)

// ErrConnString quotes nothing, because a malformed string hides its password in any part.
var ErrConnString = errors.New("not a valid MySQL connection string: write mysql://USER:PASSWORD@HOST:PORT/DBNAME, " +
	"with any of @ : / ? # % in the password percent-encoded, or USER:PASSWORD@tcp(HOST:PORT)/DBNAME")

var errHosts = errors.New("a list of hosts, and a named lock is on one server: name the primary, or an address that always leads to it")

// Settings are what a string says. Each is empty if it says nothing.
type Settings struct {
	Host, Port, User, Password, Database string
	TLS                                  spelling.TLS
	// Local names a setting that is a file or a socket, and which is left out.
	Local string
}

var (
	scheme = regexp.MustCompile(`(?i)^(?:jdbc:)?(?:mysql|mariadb)(?:2|\+\w+)?://`)
	// The driver lets a DSN's password have any character.
	dsnParts = regexp.MustCompile(`(?s)^(?:([^:]*?)(?::(.*))?@)?(\w*)(?:\(([^()@]*)\))?/([^/?@]*)(?:\?([^/]*))?$`)
	// net/url refuses characters that drivers allow in a password.
	urlParts = regexp.MustCompile(`(?s)^(?:([^:@/?]*)(?::([^/?]*))?@)?([^/?@]*)(?:/([^/?@]*))?(?:\?([^@=]*=.*)?)?$`)
)

// IsURL reports whether a string has one of MySQL's schemes.
func IsURL(text string) bool { return scheme.MatchString(text) }

// IsMySQL reports whether a string is meant for MySQL, even if it is not valid.
func IsMySQL(text string) bool { return IsURL(text) || strings.Contains(text, "@tcp(") }

// Parse reads a URL, a JDBC URL or the Go driver's DSN. Its errors follow "is", and quote no value.
func Parse(text string) (Settings, error) { return parse(text, spelling.TLS{}) }

// parse adds the string's TLS settings to those that were asked for already.
func parse(text string, asked spelling.TLS) (s Settings, err error) {
	s.TLS = asked
	var address, query string
	rest := scheme.ReplaceAllString(text, "")
	// golang-migrate writes a scheme before a DSN.
	if dsn := dsnParts.FindStringSubmatch(rest); dsn != nil && (rest == text && !strings.HasPrefix(dsn[2], "//") || dsn[3] == "tcp" && dsn[4] != "") {
		s.User, s.Password, address, s.Database, query = dsn[1], dsn[2], dsn[4], dsn[5], dsn[6]
		if network := dsn[3]; network == "unix" {
			s.Local, address = "a socket", ""
		} else if network != "" && !strings.HasPrefix(network, "tcp") {
			return s, ErrConnString
		}
	} else if parts := urlParts.FindStringSubmatch(rest); parts != nil && rest != text {
		s.User, s.Password, address, s.Database, query = parts[1], parts[2], parts[3], parts[4], parts[5]
	} else {
		return s, ErrConnString
	}

	escaped := []*string{&s.Database}
	if rest != text {
		escaped = append(escaped, &s.User, &s.Password, &address)
	}
	for _, part := range escaped {
		if *part, err = url.PathUnescape(*part); err != nil {
			return s, ErrConnString
		}
	}
	if strings.Contains(address, ",") {
		return s, errHosts
	}
	s.SetAddress(address)
	return s, s.setParameters(query)
}

// SetAddress takes a host, with or without its port.
func (s *Settings) SetAddress(address string) {
	if host, port, err := net.SplitHostPort(address); err == nil {
		s.Host, s.Port = host, port
	} else {
		s.Host = strings.Trim(address, "[]")
	}
}

var localParameter = regexp.MustCompile(`^(socket|socketpath|localsocket|unixsocket|ssl(ca|capath|cert|key|crl|rootcert|identity)|serversslcert|` +
	`(trust|client)certificatekeystoreurl|serverrsapublickeyfile|readdefaultfile|xtls(ca|cert|key))$`)

// setParameters ignores those that are one driver's own, such as a pool's size.
func (s *Settings) setParameters(query string) error {
	for parameter := range strings.SplitSeq(query, "&") {
		name, escaped, _ := strings.Cut(parameter, "=")
		value, err := url.PathUnescape(escaped)
		switch folded := spelling.Fold(name); {
		case err != nil, folded != "password" && spelling.RunsOn(parameter):
			return ErrConnString
		case value == "":
		case folded == "user":
			s.User = value
		case folded == "password":
			s.Password = value
		case localParameter.MatchString(folded):
			s.Local = folded
		default:
			if err := s.AddTLS(name, value); err != nil {
				return fmt.Errorf("not usable, since it %w", err)
			}
		}
	}
	return nil
}
