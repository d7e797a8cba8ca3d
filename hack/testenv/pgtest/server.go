// Package pgtest runs a real PostgreSQL server on loopback, for tests and for
// programs such as the demo. It installs the server if need be.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"dblock.dev/dblock/hack/testenv/proc"
	"dblock.dev/dblock/hack/testenv/programs"
)

// nobody runs the server when the caller is root, which PostgreSQL refuses.
const nobody = 65534

// Options configure a Server.
type Options struct {
	// Settings are server parameters, such as "max_locks_per_transaction": "10".
	Settings map[string]string
	// TLS offers TLS beside plain connections, with a certificate for 127.0.0.1
	// and localhost that Server.CA has signed.
	TLS bool
	// inMemory keeps the data in memory if there is room. It still survives Crash.
	inMemory bool
}

// Server is a PostgreSQL server with password authentication. Its Start, Stop,
// Crash and Close must not be called concurrently.
type Server struct {
	// CA is the PEM certificate to verify the server with, given Options.TLS.
	CA []byte

	dir      string
	port     proc.Port
	password string
	settings map[string]string
	user     *syscall.Credential
	process  *proc.Process
	closers  proc.Closers
}

// New creates and starts a server. The caller must Close it.
func New(opts Options) (*Server, error) {
	port, err := proc.ReservePort()
	if err != nil {
		return nil, err
	}
	s := &Server{port: port, password: rand.Text(), settings: map[string]string{
		"listen_addresses":        "127.0.0.1",
		"port":                    port.Number(),
		"unix_socket_directories": "",
		"max_connections":         "300",
		"shared_buffers":          "32MB",
		// Commits still survive Crash, which spares the kernel's page cache.
		"fsync": "off",
	}}
	maps.Copy(s.settings, opts.Settings)
	if err := s.create(opts); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) create(opts Options) error {
	initdb, err := programs.Path("initdb")
	if err != nil {
		return err
	}
	parent := ""
	if os.Geteuid() == 0 {
		s.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		parent = "/tmp" // root's own TMPDIR may be closed to others
	}
	if opts.inMemory {
		s.dir, err = proc.MemoryDir(&s.closers, parent, "dblock-postgres-")
	} else {
		s.dir, err = os.MkdirTemp(parent, "dblock-postgres-")
	}
	if err != nil {
		return err
	}
	if err := s.handOver(s.dir); err != nil {
		return err
	}
	passwordFile, err := s.writeFile("password", []byte(s.password))
	if err != nil {
		return err
	}
	cmd := exec.Command(initdb, "--pgdata", s.dataDir(), "--username", superuser, "--pwfile", passwordFile,
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--no-locale", "--no-sync",
		// Every connection hashes its password so many times. The default, 4,096, is slow under the race detector.
		"--set", "scram_iterations=1")
	cmd.Dir = s.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.user}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	if opts.TLS {
		if err := s.enableTLS(); err != nil {
			return fmt.Errorf("setting up TLS: %w", err)
		}
	}
	return s.Start()
}

// Start starts the server again after Stop or Crash, on the same port and data,
// and waits until it takes connections.
func (s *Server) Start() error {
	if s.process != nil && !s.process.Exited() {
		return errors.New("PostgreSQL is already running")
	}
	postgres, err := programs.Path("postgres")
	if err != nil {
		return err
	}
	args := []string{"-D", s.dataDir()}
	for name, value := range s.settings {
		args = append(args, "-c", name+"="+value)
	}
	s.process, err = proc.Start(proc.Spec{
		Path: postgres, Args: args, Log: s.LogFile(), User: s.user, OrphanSignal: syscall.SIGQUIT,
	})
	if err == nil {
		err = s.process.Await(func(ctx context.Context) error { return s.exec(ctx) })
	}
	if err != nil {
		return fmt.Errorf("starting PostgreSQL: %w", err)
	}
	return nil
}

// Stop shuts the server down cleanly, ending every session.
func (s *Server) Stop() error { return s.process.Stop(syscall.SIGINT) }

// Crash ends the server with no checkpoint, so that Start goes through recovery.
func (s *Server) Crash() error { return s.process.Stop(syscall.SIGQUIT) }

// Close ends the server and deletes its data.
func (s *Server) Close() error {
	defer s.port.Release()
	var err error
	if s.process != nil {
		err = s.Crash()
	}
	return errors.Join(err, os.RemoveAll(s.dir), s.closers.Close())
}

// Log returns the end of the server's log.
func (s *Server) Log() string { return proc.Tail(s.LogFile(), 100) }

// LogFile returns the path of the whole log.
func (s *Server) LogFile() string { return filepath.Join(s.dir, "postgres.log") }

func (s *Server) dataDir() string { return filepath.Join(s.dir, "data") }

// writeFile writes a file that only the server can read.
func (s *Server) writeFile(name string, data []byte) (string, error) {
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return "", err
	}
	return path, s.handOver(path)
}

func (s *Server) handOver(path string) error {
	if s.user == nil {
		return nil
	}
	return os.Chown(path, int(s.user.Uid), int(s.user.Gid))
}
