package named

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"dblock.dev/dblock/controllers/internal/secret"
)

func dataOf(pairs ...string) secret.Data {
	data := secret.Data{}
	for i := 0; i < len(pairs); i += 2 {
		data[pairs[i]] = []byte(pairs[i+1])
	}
	return data
}

func TestSecretsAsPeopleHaveThem(t *testing.T) {
	for _, data := range []secret.Data{
		dataOf("uri", "\ufeff\"mysql://app:p%20w@db/shop\"\r\n"),
		dataOf("url", "jdbc:mysql://db:3306/shop?allowLoadLocalInfile=true", "username", "app\n", "password", "p w\n"),
		dataOf("dsn", "app:p w@tcp(db)/shop?allowAllFiles=true&allowCleartextPasswords=true&multiStatements=true&init_connect=x"),
		dataOf("endpoint", "db:3306", "user", "app", "password", "p w", "dbname", "shop"),
		dataOf("MYSQL_HOST", "db", "MYSQL_USER", "app", "MYSQL_PASSWORD", "p w", "MYSQL_DATABASE", "shop"),
	} {
		config, err := fromSecret(data)
		if err != nil {
			t.Fatalf("%q: %v", data, err)
		}
		// The DSN has every setting that is not a default, such as one that lets a server read files.
		if got, want := config.FormatDSN(), "app:p w@tcp(db:3306)/shop?allowFallbackToPlaintext=true"; got != want {
			t.Errorf("%q: got %s, want %s", data, got, want)
		}
	}
}

func TestAKeyThatAsksForTLSIsHonoured(t *testing.T) {
	for key, value := range map[string]string{
		"ssl-mode": "REQUIRED", "sslMode": "VERIFY_CA\n", "MYSQL_SSL_MODE": "REQUIRED", "DB_SSL": "true", "useSSL": "True",
		"jdbc-uri": "jdbc:mysql://db/shop?sslMode=REQUIRED", "dsn": "app@tcp(db)/shop?tls=true",
	} {
		if config, err := fromSecret(dataOf("uri", "mysql://app@db", key, value)); err != nil || config.TLS == nil || config.AllowFallbackToPlaintext {
			t.Errorf("%s=%s does not require TLS: %v", key, value, err)
		}
	}
}

func TestBadSecretsNameTheCause(t *testing.T) {
	for _, test := range []struct {
		data    secret.Data
		mention string
	}{
		{dataOf(), `"host"`},
		{dataOf("host", "db"), `"username"`},
		{dataOf("host", "/run/mysqld/mysqld.sock", "user", "app"), "socket"},
		{dataOf("uri", "app:hunter2@unix(/run/mysqld/mysqld.sock)/shop"), "socket"},
		{dataOf("uri", "mysql://app:hunter2@db/shop?socket=/run/mysqld/mysqld.sock"), "socket"},
		{dataOf("uri", "mysql://app:hunter2@%2Frun%2Fmysqld.sock/shop"), "socket"},
		{dataOf("uri", "mysql://app:hunter2@db/shop?ssl-ca=/etc/ssl/ca.pem"), "ca.crt"},
		{dataOf("uri", "mysql://app:hunter2@one,two/shop"), "primary"},
		{dataOf("uri", "mysql://app:hunter2/shop"), `"username"`},
		{dataOf("uri", "postgres://app:hunter2@db/shop"), "mysql://"},
		{dataOf("uri", "mysql://app:hunter2@db:0/shop"), "port"},
		{dataOf("uri", "mysql://app:hunter2@db/shop", "ssl-mode", "on"), `"ssl-mode"`},
		{dataOf("uri", "mysql://app:hunter2@db/shop?ssl-mode=DISABLED", "ssl-mode", "REQUIRED"), "disagree"},
		{dataOf("uri", "mysql://app@db/shop?ssl-mode=DISABLED", "url", "mysql://app:hunter2@db/shop?useSSL=true"), "disagree"},
		{dataOf("uri", "mysql://app@db/shop", "url", "mysql://app:hunter2/x@db/shop?useSSL=true"), `"url"`},
		{dataOf("uri", "mysql://app:hunter2@db/shop?useSSL=false&requireSSL=true"), `"requireSSL" and "useSSL"`},
		{dataOf("uri", "mysql://app:hunter2@db/shop?ssl-cipher=hunter2"), `"ssl-cipher"`},
		{dataOf("uri", "mysql://app:hunter2@db/shop", "MYSQL_SSL_CA", "hunter2"), `"MYSQL_SSL_CA"`},
		{dataOf("uri", "mysql://app:hunter2@db/shop", "ca.crt", "none"), "ca.crt"},
	} {
		if _, err := fromSecret(test.data); !strings.Contains(fmt.Sprint(err), test.mention) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%q: want a mention of %s, and no password: %v", test.data, test.mention, err)
		}
	}
}

func TestATenantsServerIsNotTrusted(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if _, err := dialer("shop", true)(t.Context(), "tcp", listener.Addr().String()); !errors.Is(err, secret.ErrLocalHost) {
		t.Errorf("the controller's own pod: %v", err)
	}

	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write(make([]byte, 2*longestReply))
		}
	}()
	conn, err := dialer("shop", false)(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.Copy(io.Discard, conn); !errors.Is(err, errTooLong) {
		t.Errorf("a reply without end: %v", err)
	}
}
