package spelling

import (
	"fmt"
	"regexp"
	"slices"
)

// Mode is how much is asked of TLS. Each asks for more than the one before.
type Mode int

// The modes, as libpq has them.
const (
	Unset Mode = iota
	Disable
	Allow
	Prefer
	Require
	VerifyCA
	VerifyFull
)

// String is libpq's sslmode.
func (m Mode) String() string {
	return [...]string{"", "disable", "allow", "prefer", "require", "verify-ca", "verify-full"}[m]
}

// Patterns for names and values, both folded.
const (
	mode       = `(ssl|tls)(mode)?`
	toggle     = `(use|enable)?(ssl|tls)(enabled)?`
	demand     = `(require|force)(ssl|tls)|(ssl|tls)required?`
	verifyCA   = `verifyservercertificate|sslverifycert|(ssl)?rejectunauthorized`
	verifyName = `sslverifyidentity|sslverifyservercert`
	yes        = `true|1|yes|on`
	no         = `false|0|no|off`
)

// A spelling allows the modes from least to most. If least is Unset, it asks for nothing.
type spelling struct {
	pattern     *regexp.Regexp
	least, most Mode
}

func spelled(names, values string, least, most Mode) spelling {
	return spelling{regexp.MustCompile(`^(` + names + `)=(` + values + `)$`), least, most}
}

var spellings = []spelling{
	spelled(mode, `disabled?`, Disable, Disable),
	spelled(mode, `allow`, Allow, Allow),
	spelled(mode, `prefer(red)?`, Prefer, Prefer),
	spelled(mode, `required?|trust|noverify|skipverify`, Require, Require),
	spelled(mode, `verifyca`, VerifyCA, VerifyCA),
	spelled(mode, `verify(full|identity)`, VerifyFull, VerifyFull),
	spelled(toggle, no, Disable, Disable),
	spelled(toggle+`|`+demand, yes, Require, VerifyFull),
	spelled(verifyCA, yes, VerifyCA, VerifyFull),
	spelled(verifyName, yes, VerifyFull, VerifyFull),
	spelled(`sslaccept`, `strict`, VerifyFull, VerifyFull),
	spelled(`sslaccept`, `acceptinvalidcerts`, Unset, VerifyFull),
	spelled(demand+`|`+verifyCA+`|`+verifyName+`|sslcompression`, no, Unset, VerifyFull),
	spelled(`trustservercertificate`, yes, Unset, VerifyFull),
	spelled(`gssencmode`, `disable|prefer`, Unset, VerifyFull),
	// Go speaks no TLS older than 1.2.
	spelled(`sslminprotocolversion|tlsversions?|enabled(ssl|tls)protocols`, `.*tlsv12.*`, Unset, VerifyFull),
}

var aboutTLS = regexp.MustCompile(`(^|db|database|postgres(ql)?|mysql)(use|enabled?|require|force|verify)?(ssl|tls)|^(server|root)?ca(crt|pem|cert.*)?$|` +
	`^(rootce?rt|encrypt|gssencmode|rejectunauthorized|(trust|verify)servercertificate)$`)

// TLS is what some settings ask of TLS together. The zero value asks for nothing.
type TLS struct {
	// Mode is the least that satisfies them all.
	Mode Mode
	// most is Unset if there is no limit.
	most Mode
	// leastBy and mostBy name the settings that Mode and most come from.
	leastBy, mostBy string
}

// Add takes a setting into account, unless it is empty or not about TLS. It fails for one that can't be
// honoured, or that disagrees with an earlier one. Its errors begin with "sets", and quote no value.
func (t *TLS) Add(product Product, name, value string) error {
	bare := product.Bare(name)
	if value == "" || !aboutTLS.MatchString(bare) {
		return nil
	}
	for _, known := range spellings {
		if known.pattern.MatchString(bare + "=" + Fold(value)) {
			return t.narrow(name, known)
		}
	}
	return fmt.Errorf("sets %.40q, and dblock can't honour that TLS setting or its value: use sslmode, with disable, prefer, require, "+
		"verify-ca or verify-full, and put certificates in a Secret's keys ca.crt, tls.crt and tls.key", name)
}

var applications = regexp.MustCompile(`^(` + toggle + `)=(` + no + `)$|^sslcert(file|dir)=`)

// IsApplications reports a Secret's key that is taken for the application's own: OpenSSL's SSL_CERT_FILE,
// or a switch such as TLS_ENABLED=false, which must not turn off TLS to the database as DB_SSL=false does.
func IsApplications(key, value string) bool {
	return applications.MatchString(Fold(key) + "=" + Fold(value))
}

// IsTLSValue reports whether a value is a mode or a switch that [TLS.Add] knows.
func IsTLSValue(value string) bool {
	return slices.ContainsFunc(spellings, func(known spelling) bool { return known.pattern.MatchString("ssl=" + Fold(value)) })
}

func (t *TLS) narrow(name string, to spelling) error {
	if to.least > t.Mode {
		t.Mode, t.leastBy = to.least, name
	}
	if t.most == Unset || to.most < t.most {
		t.most, t.mostBy = to.most, name
	}
	if t.Mode > t.most {
		return Disagreement(t.leastBy, t.mostBy, "TLS")
	}
	return nil
}

// Disagreement is the error for two settings that say different things about one matter.
func Disagreement(one, other, matter string) error {
	return fmt.Errorf("sets both %.40q and %.40q, which disagree about %s: remove the one that is wrong", one, other, matter)
}
