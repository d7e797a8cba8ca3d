// Package secret is what the readers of PostgreSQL's and MySQL's Secrets share: keys as people
// write them, and hosts as a tenant may name them.
package secret

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/internal/spelling"
)

// Data is what a Secret holds. The errors of its methods follow the Secret's name, and quote no value.
type Data map[string][]byte

// Has reports whether there is such a key.
func (d Data) Has(key string) bool { _, ok := d[key]; return ok }

// File returns a key's value without the byte order mark that some editors begin with.
func (d Data) File(key string) []byte { return bytes.TrimPrefix(d[key], []byte(byteOrderMark)) }

// Value is [Data.First] without the key.
func (d Data) Value(keys []string) (string, error) {
	_, value, err := d.First(keys)
	return value, err
}

// First returns the first of keys that there is, and its value without what editors add.
func (d Data) First(keys []string) (key, value string, err error) {
	i := slices.IndexFunc(keys, d.Has)
	if i < 0 {
		return "", "", nil
	}
	key, value = keys[i], string(d.File(keys[i]))
	switch {
	case strings.Contains(value, "\x00"):
		return "", "", fmt.Errorf("has a key %q with zero bytes in it, as a file in UTF-16 has: save it as UTF-8", key)
	case strings.HasSuffix(strings.ToLower(key), "password"):
		// A space or a quote may be part of a password. An editor's line end is not.
		return key, strings.TrimRight(value, "\r\n"), nil
	default:
		return key, Tidy(value), nil
	}
}

var certificateKeys = []string{corev1.ServiceAccountRootCAKey, corev1.TLSCertKey, corev1.TLSPrivateKeyKey}

// Others yields the keys in order, with tidy values. It leaves out urlKey, those that [Data.Certificates] reads,
// and those about the application's own TLS.
func (d Data) Others(urlKey string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for _, key := range slices.Sorted(maps.Keys(d)) {
			value := Tidy(string(d[key]))
			skip := key == urlKey || slices.Contains(certificateKeys, key) || spelling.IsApplications(key, value)
			if !skip && !yield(key, value) {
				return
			}
		}
	}
}

const byteOrderMark = "\ufeff"

// Tidy removes what editors and env files put round a value.
func Tidy(value string) string {
	value = strings.TrimSpace(strings.TrimPrefix(value, byteOrderMark))
	if Quoted(value) {
		return strings.TrimSpace(value[1 : len(value)-1])
	}
	return value
}

// Quoted reports whether a value is in single or double quotes.
func Quoted(value string) bool {
	return len(value) >= 2 && strings.ContainsAny(value[:1], `"'`) && value[0] == value[len(value)-1]
}

// Certificates returns the CA and the client's own certificate. Either may be nil.
func (d Data) Certificates() (roots *x509.CertPool, own []tls.Certificate, _ error) {
	if d.Has(corev1.ServiceAccountRootCAKey) {
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(d.File(corev1.ServiceAccountRootCAKey)) {
			return nil, nil, errors.New(`has a key "ca.crt" with no PEM certificate in it`)
		}
	}
	if certificate, key := d.File(corev1.TLSCertKey), d.File(corev1.TLSPrivateKeyKey); certificate != nil || key != nil {
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return nil, nil, errors.New(`needs both "tls.crt" and "tls.key", as a PEM certificate and its key`)
		}
		own = []tls.Certificate{pair}
	}
	return roots, own, nil
}

// PasswordHint ends the message about a login that was refused, or is "".
func PasswordHint(password string) string {
	switch {
	case Quoted(password):
		return ": the password has quotes round it, and they count as part of it"
	case password != strings.TrimSpace(password):
		return ": the password begins or ends with a space, which counts as part of it"
	default:
		return ""
	}
}
