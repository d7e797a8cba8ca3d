package database

import (
	"strings"
	"testing"
)

func TestTheControllersOwnSettings(t *testing.T) {
	zalando := keys{"username": "app", "password": "x"}
	for name, test := range map[string]struct {
		source OwnSource
		data   keys
		want   string
	}{
		"Zalando":          {OwnSource{Host: "pg", Database: "locks"}, zalando, "app x at pg:5432/locks"},
		"a host with port": {OwnSource{Host: "pg:6432"}, zalando, "app x at pg:6432/app"},
		"Crossplane":       {OwnSource{Database: "locks"}, keys{"endpoint": "pg:6432", "username": "app", "password": "x"}, "app x at pg:6432/locks"},
		"a password alone": {OwnSource{Host: "pg", Port: "1", User: "app"}, keys{"password": "x"}, "app x at pg:1/app"},
		"through a proxy":  {OwnSource{Host: "127.0.0.1"}, keys{"uri": "postgres://app:x@a:1,b:2/orders"}, "app x at 127.0.0.1:5432/orders"},
		"another key":      {OwnSource{Key: "direct"}, keys{"uri": "postgres://pooled/x", "direct": "postgres://app:x@pg/orders"}, "app x at pg:5432/orders"},
		"a socket":         {OwnSource{}, keys{"uri": "postgres://app:x@/orders?host=/sql/a:b"}, "app x at [/sql/a:b]:5432/orders"},
	} {
		config, _, err := test.source.read(secretWith(test.data).Data)
		wantConfig(t, name, config, err, test.want)
	}
}

func TestBadOwnSettingsNameTheCause(t *testing.T) {
	const url = "postgres://app:hunter2@pg/orders"
	for _, test := range []struct {
		source OwnSource
		data   keys
		want   string
	}{
		{OwnSource{}, keys{"username": "app", "password": "hunter2"}, "database.host"},
		{OwnSource{Key: "direct"}, keys{"uri": url}, `"direct"`},
		{OwnSource{Port: "many"}, keys{"uri": url}, "port"},
		{OwnSource{}, keys{"uri": url + "?sslrootcert=" + t.TempDir() + "/hunter2"}, "sslrootcert to a file that can't be read: no such file"},
		{OwnSource{}, keys{"uri": url + "?sslcrl=list"}, "sslcrl"},
	} {
		_, _, err := test.source.read(secretWith(test.data).Data)
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%v: %v; want it to name %s", test.data, err, test.want)
		}
	}
}

func TestTheControllersURLTakesTheRestFromItsEnvironment(t *testing.T) {
	t.Setenv("PGPASSWORD", "x")
	t.Setenv("PGDATABASE", "orders")
	config, err := OwnSource{}.Parse("postgres://app@pg")
	wantConfig(t, "with PG variables", config, err, "app x at pg:5432/orders")
}
