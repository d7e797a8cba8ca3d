package database

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type keys = map[string]string

func secretWith(data keys) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}, Data: map[string][]byte{}}
	for key, value := range data {
		secret.Data[key] = []byte(value)
	}
	return secret
}

func TestSecretForms(t *testing.T) {
	const plain = "app hunter2 at pg.shop:5432/orders"
	for name, test := range map[string]struct {
		data keys
		want string
	}{
		"URL":                {keys{"uri": "postgres://app:hunter2@pg.shop/orders"}, plain},
		"long scheme":        {keys{"uri": " postgresql://app:hunter2@pg.shop:5432/orders?sslmode=disable\r\n"}, plain},
		"driver options":     {keys{"url": "postgres://app:hunter2@pg.shop/orders?schema=public&pool_max_conns=4"}, plain},
		"SQLAlchemy":         {keys{"uri": "postgresql+psycopg2://app:hunter2@pg.shop/orders"}, plain},
		"capitals":           {keys{"uri": "Host=pg.shop PORT=5432 Username=app Password=hunter2 Database=orders"}, plain},
		"an application's":   {keys{"DATABASE_URL": "postgres://app:hunter2@pg.shop/orders", "PORT": "80", "REDIS_DB": "0", "EMAIL_USE_TLS": "x", "ACCESS_LEVEL": "x"}, plain},
		"JDBC":               {keys{"url": "jdbc:postgresql://pg.shop/orders?user=app&password=hunter2"}, plain},
		"keywords":           {keys{"uri": "host=pg.shop\nuser = app password='hunter2' dbname=orders\n"}, plain},
		"URL and keys":       {keys{"uri": "postgres://pg.shop/orders", "username": "app", "password": "hunter2\n"}, plain},
		"URL wins":           {keys{"uri": "postgres://app:hunter2@pg.shop/orders", "host": "other", "dbname": "*"}, plain},
		"Crunchy":            {keys{"host": "pg.shop\n", "port": "5432\n", "dbname": "orders\n", "user": "app\n", "password": "hunter2\r\n"}, plain},
		"Binding":            {keys{"host": "pg.shop", "database": "orders", "username": "app", "password": "hunter2"}, plain},
		"Crossplane":         {keys{"endpoint": "pg.shop", "port": "6432", "username": "app", "password": "x"}, "app x at pg.shop:6432/app"},
		"host and port":      {keys{"endpoint": "pg.shop:6432", "username": "app", "password": "x"}, "app x at pg.shop:6432/app"},
		"odd password":       {keys{"host": "pg.shop", "user": "app", "password": ` a'b\ host=x `}, `app  a'b\ host=x  at pg.shop:5432/app`},
		"encoded":            {keys{"uri": "postgres://app:a%40b%2F+c?d@pg.shop/orders"}, "app a@b/+c?d at pg.shop:5432/orders"},
		"quoted":             {keys{"uri": `host=pg.shop user=app password='a \'b\\'`}, `app a 'b\ at pg.shop:5432/app`},
		"in quotes":          {keys{"uri": `"postgres://app:hunter2@pg.shop/orders"` + "\n"}, plain},
		"keywords in quotes": {keys{"uri": `"host=pg.shop user=app dbname=orders password='hunter2'"`}, plain},
		"keys in quotes":     {keys{"host": "'pg.shop'", "port": `"5432"`, "dbname": `"orders"`, "user": `"app"`, "password": "hunter2"}, plain},
		"byte order mark":    {keys{"uri": "\ufeffpostgres://app@pg.shop/orders\r\n", "password": "\ufeffhunter2\r\n"}, plain},
		"libpq's options":    {keys{"uri": "postgres://app:hunter2@pg.shop/orders?keepalives=1&keepalives_idle=30"}, plain},
		"several hosts":      {keys{"uri": "postgres://app:x@a.shop:1,[::1],b.shop:3/orders"}, "app x at a.shop:1,[::1]:5432,b.shop:3/orders"},
	} {
		secret := secretWith(test.data)
		config, err := fromSecret(secret)
		wantConfig(t, name+", a tenant's", config, err, test.want)
		config, _, err = OwnSource{}.read(secret.Data)
		wantConfig(t, name+", the controller's", config, err, test.want)
		if len(test.data) == 1 {
			config, err = OwnSource{}.Parse(test.data["uri"] + test.data["url"])
			wantConfig(t, name+", in the environment", config, err, test.want)
		}
	}
}

func wantConfig(t *testing.T, name string, config *pgx.ConnConfig, err error, want string) {
	t.Helper()
	if err != nil {
		t.Errorf("%s: %v", name, err)
	} else if got := fmt.Sprintf("%s %s at %s", config.User, config.Password, Address(config)); got != want || len(config.RuntimeParams) > 0 {
		t.Errorf("%s: %q with %v, want %q", name, got, config.RuntimeParams, want)
	}
}

func TestBadSecretsNameTheCauseAndNoCredential(t *testing.T) {
	const url = "postgres://app:hunter2@pg.shop/orders"
	for _, test := range []struct {
		data keys
		want string
	}{
		{keys{}, `"host"`},
		{keys{"username": "app", "password": "hunter2"}, `"host"`},
		{keys{"host": "pg", "password": "hunter2"}, `"username"`},
		{keys{"host": "pg", "username": "app"}, `"password"`},
		{keys{"host": "pg", "port": "hunter2", "username": "app", "password": "x"}, "port"},
		{keys{"uri": "mysql://app:hunter2@pg/orders"}, `"uri"`},
		{keys{"uri": "host=pg user=app password='hunter2"}, `"uri"`},
		{keys{"uri": "postgres://app:hun%ter2@pg/orders"}, "percent-encode"},
		{keys{"uri": "postgres://app:hun@ter2@pg/orders"}, "percent-encode"},
		{keys{"uri": "postgres://app:12/ter2@pg/orders", "username": "app"}, "percent-encode"},
		{keys{"uri": "postgres://app:h@ter2/x@pg/orders"}, "percent-encode"},
		{keys{"uri": "\xff\xfep\x00o\x00"}, "UTF-16"},
		{keys{"uri": "Host=pg;Database=orders;Password=hunter2", "username": "app"}, `"uri"`},
		{keys{"uri": url + "?schema=public?sslmode=require"}, `"uri"`},
		{keys{"uri": url + "?schema=public&amp;sslmode=require"}, `"uri"`},
		{keys{"uri": "host=pg user=app", "db": "host=pg password=hunter2"}, "connection string"},
		{keys{"uri": "host=pg user=app", "DB_NAME": "\xff\xfep\x00"}, "UTF-16"},
		{keys{"uri": url + "?sslmode=disable", "sslmode": "require"}, "disagree"},
		{keys{"uri": url, "DB_NAME": "hunter2"}, `"the URL's path" and "DB_NAME"`},
		{keys{"uri": url + "?sslmode=yes"}, "sslmode"},
		{keys{"uri": url + "?target_session_attrs=rw"}, "target_session_attrs"},
		{keys{"uri": url + "?sslkey=/etc/key"}, "sslkey"},
		{keys{"uri": url + "?service=x"}, "service"},
		{keys{"uri": "host=pg user=app passfile=/etc/pass"}, "passfile"},
		{keys{"uri": url + "?host=%2Fvar%2Frun"}, "socket"},
		{keys{"uri": "host=pg, user=app"}, "socket"},
		{keys{"uri": url, "ca.crt": "hunter2"}, "ca.crt"},
		{keys{"uri": url, "tls.crt": "hunter2"}, "tls.key"},
	} {
		_, err := fromSecret(secretWith(test.data))
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%v: %v; want it to name %s", test.data, err, test.want)
		}
	}
}

func TestSecretCannotBorrowFromTheController(t *testing.T) {
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, ".pgpass"), []byte("*:*:*:*:from-file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, value := range (keys{"HOME": home, "PGPASSWORD": "from-env", "PGOPTIONS": "-c role=admin", "PGSERVICE": "admin"}) {
		t.Setenv(name, value)
	}
	ClearEnvironment()
	config, err := fromSecret(secretWith(keys{"uri": "postgres://app@pg.shop/orders"}))
	if err != nil || config.Password != "" || len(config.RuntimeParams) > 0 {
		t.Errorf("config %+v, %v", config, err)
	}
}
