// Playground serves the live view of a real pool, with controls and lessons
// that show how tasks are admitted.
//
// Usage:
//
//	go run ./examples/playground [-addr host:port]
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to listen on; any client that can connect can use the controls")
	flag.Parse()
	log.Fatal(run(*addr))
}

// run serves until Serve fails. The tasks only sleep, so an interrupt can
// terminate the process without a drain.
func run(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -addr", err)
	}
	p, err := newPlayground()
	if err != nil {
		return err
	}
	defer p.close()

	loopback := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	server := &http.Server{Handler: p.newHandler(loopback), ReadTimeout: 10 * time.Second}
	fmt.Printf("The playground is at http://%s/\n", listener.Addr())
	return server.Serve(listener)
}
