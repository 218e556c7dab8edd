// Package broker embeds a NATS server with JetStream.
package broker

import (
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// AnyPort makes [Start] select a free port.
const AnyPort = server.RANDOM_PORT

// Start starts a server on loopback that keeps its streams in dir.
// stop returns when it has shut down.
func Start(dir string, port int) (url string, stop func(), err error) {
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: port, JetStream: true, StoreDir: dir, NoSigs: true})
	if err != nil {
		return "", nil, err
	}
	stop = func() { s.Shutdown(); s.WaitForShutdown() }
	s.Start()
	if !s.ReadyForConnections(20 * time.Second) {
		stop()
		return "", nil, errors.New("the embedded NATS server did not start")
	}
	return s.ClientURL(), stop, nil
}
