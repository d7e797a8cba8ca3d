package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/certs"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

type keys = map[string]string

func separateKeys(db pgtest.Database) keys {
	return keys{"host": db.Host, "port": db.Port, "dbname": db.Name, "username": db.User, "password": db.Password}
}

func without(data keys, key string) keys {
	delete(data, key)
	return data
}

func keywords(db pgtest.Database) string {
	return fmt.Sprintf("host=%s port=%s dbname=%s user=%s", db.Host, db.Port, db.Name, db.User)
}

func verifiedURL(db pgtest.Database) string {
	return strings.Replace(db.URL(), "sslmode=disable", "sslmode=verify-full", 1)
}

func nameAsParameter(db pgtest.Database) string {
	return strings.Replace(db.URL(), "/"+db.Name+"?", "?database="+db.Name+"&", 1)
}

// tenantDatabase returns a new database, for a Secret to name.
func (e *env) tenantDatabase() pgtest.Database {
	db := postgres.Database(e.T)
	e.controller.MustNotLog(db.Password)
	return db
}

// requestThrough creates a Secret and a request that uses it, both with this name.
func (e *env) requestThrough(name string, data keys) {
	e.Helper()
	e.create(newSecret(name, data), withSecret(newRequest(name, name), name))
}

func TestSecretsAsOperatorsWriteThem(t *testing.T) {
	e := setup(t)
	for name, write := range map[string]func(pgtest.Database) keys{
		"url":      func(db pgtest.Database) keys { return keys{"uri": db.URL()} },
		"keywords": func(db pgtest.Database) keys { return keys{"uri": keywords(db) + " password=" + db.Password} },
		"separate": separateKeys,
		// Its host is a bare Service name that leads nowhere from the controller, so uri must win.
		"cloudnative-pg": func(db pgtest.Database) keys {
			data := separateKeys(db)
			data["uri"], data["fqdn-uri"], data["host"] = db.URL(), db.URL(), t.TempDir()
			return data
		},
		"crunchy": func(db pgtest.Database) keys {
			return keys{"host": db.Host, "port": db.Port, "dbname": db.Name, "user": db.User, "password": db.Password}
		},
		"service-binding": func(db pgtest.Database) keys {
			return keys{
				"type": "postgresql", "host": db.Host, "port": db.Port,
				"database": db.Name, "username": db.User, "password": db.Password,
			}
		},
		"crossplane": func(db pgtest.Database) keys {
			data := without(separateKeys(db), "host")
			data["endpoint"] = db.Host
			return data
		},
		"url-with-newline": func(db pgtest.Database) keys { return keys{"uri": db.URL() + "\n"} },
		"separate-with-newlines": func(db pgtest.Database) keys {
			data := separateKeys(db)
			for key := range data {
				data[key] += "\n"
			}
			return data
		},
		"awkward-password": func(db pgtest.Database) keys {
			const password = `p@ss w'rd/\#?%=&`
			_, err := db.Connect(t).Exec(t.Context(), "ALTER ROLE CURRENT_USER PASSWORD $$"+password+"$$")
			e.must(err)
			db.Password = password
			return separateKeys(db)
		},
		"sqlalchemy": func(db pgtest.Database) keys {
			return keys{"uri": strings.Replace(db.URL(), "postgres://", "postgresql+psycopg2://", 1)}
		},
		"name-as-parameter": func(db pgtest.Database) keys { return keys{"uri": nameAsParameter(db)} },
		"name-from-env-file": func(db pgtest.Database) keys {
			data := without(separateKeys(db), "dbname")
			data["DB_NAME"] = db.Name
			return data
		},
		"tls": func(db pgtest.Database) keys { return keys{"uri": verifiedURL(db), "ca.crt": string(postgres.CA)} },
	} {
		db := e.tenantDatabase()
		e.requestThrough(name, write(db))
		e.wantMention(e.awaitPhase(name, v1alpha1.PhaseAcquired).Database, db.Name)
		e.awaitAdvisory(postgres.Superuser(db.Name), e.key(name), held)
	}
}

func TestTLSRefusesAnotherCA(t *testing.T) {
	e := setup(t)
	ca, err := certs.UnrelatedCA()
	e.must(err)
	e.requestThrough("tls", keys{"uri": verifiedURL(e.tenantDatabase()), "ca.crt": string(ca)})
	e.awaitStatus("tls", "a complaint about the certificate", func(s v1alpha1.DBLockStatus) bool {
		return s.Phase == v1alpha1.PhaseWaiting && strings.Contains(toJSON(s.Conditions), "certificate")
	})
}

func TestASecretThatAsksForTLSGetsNoPlainConnection(t *testing.T) {
	e := setup(t)
	db := pgtest.ForTest(t, pgtest.Options{}).Database(t)
	asking := func(setting string) keys {
		return keys{"uri": strings.Replace(db.URL(), "sslmode=disable", setting, 1)}
	}
	for name, data := range map[string]keys{
		"ssl": asking("ssl=True"), "mode": asking("sslMode=verify-full"), "requiressl": asking("requiressl=1"),
		"key": {"uri": asking("")["uri"], "PGSSLMODE": "require"},
		"ca":  {"uri": asking("")["uri"], "ca.crt": string(postgres.CA)},
	} {
		e.requestThrough(name, data)
		e.wantMention(e.awaitNotReady(name, v1alpha1.ReasonDatabaseUnreachable), "refused TLS")
	}
}

// A controller that starts to honour a Secret's name for the database sees what this one does: a lock that is bound to the user's default database.
func TestAHoldOnTheDefaultDatabaseMovesToTheNamedOne(t *testing.T) {
	e := setup(t)
	named := e.tenantDatabase()
	e.exec(postgres.Superuser("postgres"), fmt.Sprintf("CREATE DATABASE %[1]s OWNER %[1]s", named.User))
	e.workThrough(strings.Replace(named.URL(), "/"+named.Name, "", 1))
	run := e.awaitStart("pod/work")
	e.enqueue(newJob("next", orders))
	e.repointWhileDown(nameAsParameter(named))
	e.awaitLedger(named, "pod/work", "job/next")
	e.handOver(run, 0)
}

func TestIncompleteSecretNamesTheMissingKey(t *testing.T) {
	e := setup(t)
	db := e.tenantDatabase()
	for name, tc := range map[string]struct {
		data    keys
		missing string
	}{
		"empty":   {keys{}, "uri"},
		"zalando": {keys{"username": db.User, "password": db.Password}, "host"},
		"no-user": {without(separateKeys(db), "username"), "username"},
	} {
		e.requestThrough(name, tc.data)
		e.wantMention(e.awaitNotReady(name, v1alpha1.ReasonSecretInvalid), tc.missing)
	}
}

func TestMalformedSecretIsNotQuoted(t *testing.T) {
	e := setup(t)
	db := e.tenantDatabase()
	for name, uri := range map[string]string{
		"bad-port":   strings.Replace(db.URL(), ":"+db.Port, ":port", 1),
		"bad-escape": strings.Replace(db.URL(), db.Password, db.Password+"%zz", 1),
		"bad-quote":  keywords(db) + " password = '" + db.Password,
	} {
		e.requestThrough(name, keys{"uri": uri})
		if message := e.awaitNotReady(name, v1alpha1.ReasonSecretInvalid); strings.Contains(message, db.Password) {
			t.Errorf("%s: the status shows the password: %s", name, message)
		}
	}
}

func TestSecretCannotNameTheControllersFiles(t *testing.T) {
	e := setup(t)
	// Each Secret would connect, were its file read.
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "file")
		e.must(os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	db := e.db
	for parameter, uri := range map[string]string{
		"passfile":    keywords(db) + " passfile=" + file("*:*:*:*:"+db.Password),
		"servicefile": keywords(db) + " service=own servicefile=" + file("[own]\npassword="+db.Password),
		"sslrootcert": verifiedURL(db) + "&sslrootcert=" + file(string(postgres.CA)),
	} {
		e.requestThrough(parameter, keys{"uri": uri})
		e.wantMention(e.awaitNotReady(parameter, v1alpha1.ReasonSecretInvalid), strings.TrimSuffix(parameter, "file"))
	}
}

func TestSecretCannotBorrowTheControllersEnvironment(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	home := t.TempDir()
	passfile := filepath.Join(home, ".pgpass")
	e.must(os.WriteFile(passfile, []byte("*:*:*:*:"+e.db.Password), 0o600))
	opts := e.controllerOptions()
	opts.Env = []string{
		"PGHOST=" + e.db.Host, "PGPORT=" + e.db.Port, "PGDATABASE=" + e.db.Name, "PGUSER=" + e.db.User,
		"PGPASSWORD=" + e.db.Password, "PGPASSFILE=" + passfile, "HOME=" + home,
	}
	e.startController(opts)

	e.requestThrough("anonymous", keys{"uri": keywords(e.db)})
	e.awaitStatus("anonymous", "a complaint about the password", func(s v1alpha1.DBLockStatus) bool {
		return s.Phase == v1alpha1.PhaseWaiting && strings.Contains(toJSON(s.Conditions), "password")
	})
	e.requestThrough("nowhere", keys{"uri": "user=" + e.db.User + " password=" + e.db.Password})
	e.wantMention(e.awaitNotReady("nowhere", v1alpha1.ReasonSecretInvalid), "host")
}
