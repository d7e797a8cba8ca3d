package mysqlconf

import (
	"strings"
	"testing"

	"dblock.dev/dblock/internal/spelling"
)

func TestEveryFormOfOneString(t *testing.T) {
	want := Settings{Host: "db", Port: "3307", User: "app", Password: "p@s/s", Database: "shop"}
	for _, text := range []string{
		"mysql://app:p%40s%2Fs@db:3307/shop",
		"mysql://app:p@s%2Fs@db:3307/shop?",
		"MySQL://app:p%40s%2Fs@db:3307/shop?pool=5&reconnect",
		"mysql2://app:p%40s%2Fs@db:3307/shop",
		"mysql+pymysql://app:p%40s%2Fs@db:3307/shop?charset=utf8mb4",
		"mariadb://app:p%40s%2Fs@db:3307/shop",
		"jdbc:mysql://db:3307/shop?user=app&password=p@s/s&serverTimezone=Europe/Paris",
		"jdbc:mariadb://db:3307/shop?user=app&password=p%40s%2Fs",
		"app:p@s/s@tcp(db:3307)/shop",
		"app:p@s/s@tcp(db:3307)/shop?parseTime=true&loc=Europe%2FParis&allowAllFiles=true&strict=true",
		"mysql://app:p%40s%2Fs@tcp(db:3307)/shop?x-migrations-table=versions",
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
}

func TestWhatElseAStringSays(t *testing.T) {
	for text, want := range map[string]Settings{
		"mysql://db":                         {Host: "db"},
		"mysql://[::1]/":                     {Host: "::1"},
		"a:100%@tcp([::1]:1)/":               {Host: "::1", Port: "1", User: "a", Password: "100%"},
		"a@unix(/run/mysqld.sock)/":          {User: "a", Local: "a socket"},
		"mysql://db?socket=/run/mysqld.sock": {Host: "db", Local: "socket"},
		"mysql://db?ssl-ca=/etc/ca.pem":      {Host: "db", Local: "sslca"},
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
}

func TestEachDriversWayToAskForTLS(t *testing.T) {
	for text, want := range map[string]spelling.Mode{
		"mysql://db?ssl-mode=VERIFY_IDENTITY":          spelling.VerifyFull,
		"jdbc:mysql://db?sslMode=verify-ca":            spelling.VerifyCA,
		"jdbc:mysql://db?useSSL=false":                 spelling.Disable,
		"jdbc:mysql://db?useSSL=true":                  spelling.Require,
		"mysql://db?ssl=require":                       spelling.Require,
		"mysql://db?ssl=no-verify":                     spelling.Require,
		"mysql://db?ssl=1":                             spelling.Require,
		"mysql://db?ssl_verify_identity=True":          spelling.VerifyFull,
		"mysql://db?ssl-verify-server-cert=1":          spelling.VerifyFull,
		"mysql://db?ssl_verify_cert=true":              spelling.VerifyCA,
		`mysql://db?ssl={"rejectUnauthorized":true}`:   spelling.VerifyCA,
		`mysql://db?ssl={"rejectUnauthorized": false}`: spelling.Require,
		"tcp(db)/?tls=true":                            spelling.VerifyFull,
		"tcp(db)/?tls=skip-verify":                     spelling.Require,
		"tcp(db)/?tls=the-applications-own-set":        spelling.VerifyFull,
		"tcp(db)/?tls=preferred":                       spelling.Prefer,
		"jdbc:mysql://db?useSSL=yes":                   spelling.Require,
		"mysql://db?tls-mode=required":                 spelling.Require,
		"jdbc:mysql://db?useSSL=true&requireSSL=false&verifyServerCertificate=true&enabledTLSProtocols=TLSv1.2": spelling.VerifyCA,
	} {
		if got, err := Parse(text); got.TLS.Mode != want || err != nil {
			t.Errorf("%s: %v, %v; want %v", text, got.TLS.Mode, err, want)
		}
	}
}

func TestABadStringIsRefusedAndNotQuoted(t *testing.T) {
	for _, text := range []string{
		"mysql://app:hun/ter2@db/shop", "mysql://app:12/ter2@db", "mysql://app:12?ter2@db/shop", "mysql://app:hun%ter2@db/shop",
		"app:hun/ter2@tcp(db)", "app:ter2@db:3306/shop", "postgres://app:ter2@db/shop", "host=db password=ter2",
		"mysql://app:ter2@a,b/shop", "mysql://app:ter2@db?ssl-mode=ter2", "mysql://app@db?pool=5;ssl-mode=REQUIRED;password=ter2",
	} {
		if s, err := Parse(text); err == nil || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%s: %+v, %v", text, s, err)
		}
	}
}
