package database

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

// everywhere reads settings, given as NAME=VALUE&…, from each place where one can be written. Nothing else names a database.
func everywhere(given string, check func(where string, config *pgx.ConnConfig, err error)) {
	single := keys{"host": "pg.shop", "user": "app", "password": "hunter2"}
	for pair := range strings.SplitSeq(given, "&") {
		name, value, _ := strings.Cut(pair, "=")
		single[name] = value + "\n"
	}
	url := "postgres://app:hunter2@pg.shop?" + given
	for where, data := range map[string]keys{
		"a URL":    {"uri": url},
		"keywords": {"uri": "host=pg.shop user=app password=hunter2 " + strings.ReplaceAll(given, "&", " ")},
		"keys":     single,
	} {
		config, err := fromSecret(secretWith(data))
		check(given+" in "+where, config, err)
		config, _, err = OwnSource{}.read(secretWith(data).Data)
		check(given+" in the controller's "+where, config, err)
	}
	config, err := OwnSource{}.Parse(url)
	check(given+" in the environment", config, err)
}

func TestEverySpellingOfTheDatabasesName(t *testing.T) {
	for _, name := range []string{
		"dbname", "database", "db", "DBNAME", "DB_NAME", "db-name", "databaseName", "DATABASE_NAME",
		"DB_DATABASE", "PGDATABASE", "POSTGRES_DB", "POSTGRESQL_DATABASE", "db=shop&dbname", "REDIS_DB=0&dbname",
	} {
		everywhere(name+"=shop", func(where string, config *pgx.ConnConfig, err error) {
			wantConfig(t, where, config, err, "app hunter2 at pg.shop:5432/shop")
		})
	}
}

// modeOf tells the sslmode from what pgx has made of it.
func modeOf(config *pgx.ConnConfig) string {
	switch {
	case config.TLSConfig == nil:
		return "disable"
	case len(config.Fallbacks) > 0:
		return "prefer"
	case !config.TLSConfig.InsecureSkipVerify:
		return "verify-full"
	case config.TLSConfig.VerifyPeerCertificate != nil || config.TLSConfig.VerifyConnection != nil:
		return "verify-ca"
	default:
		return "require"
	}
}

func TestEverySpellingOfTLS(t *testing.T) {
	for want, all := range map[string][]string{
		"disable": {"sslmode=disable", "DB_SSL=false", "ssl=0&SSL_MODE=DISABLED"},
		"prefer":  {"requiressl=0", "sslcompression=0&gssencmode=disable", "accessLevel=1", "ssl="},
		"require": {
			"ssl=require", "ssl=True", "ssl=1", "requiressl=1", "ssl-mode=REQUIRED", "PGSSLMODE=require", "DB_SSL=on", "DB_FORCE_SSL=true", "tls=yes",
			"sslmode=no-verify", "sslmode=require&ssl_min_protocol_version=TLSv1.2",
		},
		"verify-ca":   {"ssl_mode=VERIFY_CA", "ssl=true&rejectUnauthorized=true"},
		"verify-full": {"sslMode=verify-full", "ssl=true&sslmode=verify-full", "SslMode=VerifyFull", "sslaccept=strict"},
	} {
		for _, given := range all {
			everywhere(given, func(where string, config *pgx.ConnConfig, err error) {
				if err != nil {
					t.Errorf("%s: %v", where, err)
				} else if got := modeOf(config); got != want {
					t.Errorf("%s: %s, want %s", where, got, want)
				}
			})
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for _, given := range []string{
		"db=shop&dbname=hunter2", "sslmode=require&sslMode=verify-full", "ssl=true&sslmode=disable", "PGSSL=false&requiressl=1",
		"SHOP_DB_SSLMODE=hunter2", "DB_NAME_PROD=hunter2", "NAME=hunter2", "DB_URL=postgres://app:hunter2@pg.shop/shop",
		"sslmode=prefer&requiressl=1", "SHOP_DB=hunter2", "DB_NAME=", "ssl=hunter2", "sslfactory=hunter2", "ssl_ca=hunter2", "CA_CERT=hunter2",
		"gssencmode=require", "ssl_min_protocol_version=TLSv1.3", "sslsni=true", "channel_binding=hunter2",
	} {
		everywhere(given, func(where string, _ *pgx.ConnConfig, err error) {
			for pair := range strings.SplitSeq(given, "&") {
				name, _, _ := strings.Cut(pair, "=")
				if message := fmt.Sprint(err); !strings.Contains(message, name) || strings.Contains(message, "hunter2") {
					t.Errorf("%s: %v; want it to name %s, and no value", where, err, name)
				}
			}
		})
	}
}

func TestOnlyAKeyAboutTheDatabaseTurnsTLSOff(t *testing.T) {
	const url = "postgres://app:hunter2@pg.shop/shop"
	for want, data := range map[string]keys{
		"prefer":  {"uri": url, "TLS_ENABLED": "false", "SSL_CERT_FILE": "/etc/ssl/bundle.pem"},
		"require": {"uri": url + "?sslmode=require", "ssl": "off"},
		"disable": {"uri": url + "?ssl=false"},
	} {
		if config, err := fromSecret(secretWith(data)); err != nil || modeOf(config) != want {
			t.Errorf("%v: %v; want %s", data, err, want)
		}
	}
}

func TestASecondConnectionStringMustAgreeWithTheFirst(t *testing.T) {
	const server = "postgres://app:hunter2@pg.shop"
	config, err := fromSecret(secretWith(keys{"uri": server + "/shop", "DATABASE_URL": server + ".svc/shop?sslmode=require", "url": "https://shop.example"}))
	if wantConfig(t, "two that agree", config, err, "app hunter2 at pg.shop:5432/shop"); err == nil && modeOf(config) != "require" {
		t.Errorf("the mode is %s", modeOf(config))
	}
	if _, err := fromSecret(secretWith(keys{"url": server + "/app", "DATABASE_URL": server + "/shop"})); !strings.Contains(fmt.Sprint(err), "two URLs") {
		t.Errorf("two that disagree: %v", err)
	}
	if config, err := fromSecret(secretWith(keys{"uri": server + "/shop", "dsn": "host=pg.shop sslmode=require"})); err != nil || modeOf(config) != "require" {
		t.Errorf("a second string, of keywords, does not require TLS: %v", err)
	}
	for _, malformed := range []string{"postgres://app:hunter2/x@pg.shop/shop?sslmode=require", "Host=pg.shop;Password=hunter2;SslMode=Require"} {
		_, err := fromSecret(secretWith(keys{"uri": server + "/shop", "dsn": malformed}))
		if message := fmt.Sprint(err); !strings.Contains(message, `"dsn"`) || strings.Contains(message, "hunter2") {
			t.Errorf("%s as a second string: %v; want it to name the key, and no value", malformed, err)
		}
	}
}
