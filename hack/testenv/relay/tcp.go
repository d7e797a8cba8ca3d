package relay

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

// TCP adds a route to the server at target, and returns the address to dial
// in its place.
func (l *Link) TCP(target string) (string, error) {
	return l.MovingTCP(func() string { return target })
}

// MovingTCP is TCP that asks for each new connection's server, as a Service does.
func (l *Link) MovingTCP(target func() string) (string, error) {
	return l.serve(func(client net.Conn) { l.join(client, target()) })
}

// SplitTCP is TCP that chooses each connection's server by the first bytes that its client sends.
func (l *Link) SplitTCP(target func(greeting []byte) string) (string, error) {
	return l.serve(func(client net.Conn) {
		defer context.AfterFunc(l.ctx, func() { client.Close() })()
		peeked := peekedConn{client, bufio.NewReader(client)}
		// An error here comes again at the next read.
		_, _ = peeked.reader.Peek(1)
		greeting, _ := peeked.reader.Peek(peeked.reader.Buffered())
		l.join(peeked, target(greeting))
	})
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (l *Link) serve(handle func(client net.Conn)) (string, error) {
	listener, err := l.listen()
	if err != nil {
		return "", err
	}
	l.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.workers.Go(func() { handle(client) })
		}
	})
	return listener.Addr().String(), nil
}

// Connections is how many connections are open on the TCP routes.
func (l *Link) Connections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.connections
}

func (l *Link) count(change int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connections += change
}

func (l *Link) listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		context.AfterFunc(l.ctx, func() { listener.Close() })
	}
	return listener, err
}

func (l *Link) join(client net.Conn, target string) {
	defer client.Close()
	if !l.admit(Message{Traffic: Sent}) {
		return
	}
	server, err := new(net.Dialer).DialContext(l.ctx, "tcp", target)
	if err != nil {
		return
	}
	l.count(1)
	defer l.count(-1)
	hangUp := func() {
		client.Close()
		server.Close()
	}
	defer context.AfterFunc(l.ctx, hangUp)()

	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(server, client, Sent); hangUp() })
	pumps.Go(func() { l.pump(client, server, Received); hangUp() })
	pumps.Wait()
}

func (l *Link) pump(to, from net.Conn, traffic Traffic) {
	type piece struct {
		body []byte
		due  time.Time
		last bool
	}
	// Pieces travel together, as on a wire: one's delay does not add to the next one's.
	wire, stopped := make(chan piece, 64), make(chan struct{})
	defer close(stopped)
	l.workers.Go(func() {
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = from.Read(buffer)
			select {
			case wire <- piece{bytes.Clone(buffer[:n]), time.Now().Add(l.Delay), err != nil}:
			case <-stopped:
				return
			}
		}
	})
	for p := range wire {
		time.Sleep(time.Until(p.due))
		if !l.admit(Message{Traffic: traffic, Body: p.body}) {
			return
		}
		if _, err := to.Write(p.body); err != nil || p.last {
			return
		}
	}
}
