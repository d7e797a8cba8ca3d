package main

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/hack/testenv/proc"
	"dblock.dev/dblock/hack/testenv/programs"
)

// servers are one PostgreSQL and one etcd, on loopback, both writing to disk.
type servers struct {
	postgresURL, etcdURL string
	closers              proc.Closers
}

func startServers(ctx context.Context) (*servers, error) {
	s := &servers{}
	if err := errors.Join(s.startPostgres(ctx), s.startEtcd()); err != nil {
		return nil, errors.Join(err, s.closers.Close())
	}
	return s, nil
}

func (s *servers) startPostgres(ctx context.Context) error {
	server, err := pgtest.New(pgtest.Options{Settings: map[string]string{"fsync": "on"}})
	if err != nil {
		return err
	}
	s.closers.Add(server.Close)
	db, err := server.CreateDatabase(ctx)
	s.postgresURL = db.URL()
	return err
}

func (s *servers) startEtcd() error {
	program, err := programs.Path("etcd")
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "dblock-etcd-")
	if err != nil {
		return err
	}
	s.closers.Add(func() error { return os.RemoveAll(dir) })
	port, err := proc.ReservePort()
	if err != nil {
		return err
	}
	s.closers.Add(func() error { port.Release(); return nil })
	s.etcdURL = "http://" + port.Addr()
	server, err := proc.Start(proc.Spec{Path: program, Log: filepath.Join(dir, "log"), Args: []string{
		"--data-dir=" + filepath.Join(dir, "data"), "--listen-peer-urls=http://127.0.0.1:0",
		"--listen-client-urls=" + s.etcdURL, "--advertise-client-urls=" + s.etcdURL,
	}})
	if err != nil {
		return err
	}
	s.closers.Add(func() error { return server.Stop(syscall.SIGKILL) })
	return server.Await(func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", port.Addr())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
