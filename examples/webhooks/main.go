// Webhooks delivers events for 300 tenants to an embedded receiver: in order for
// each tenant, rate-limited for each host, and retried. One tenant is slow and one always fails.
//
//	go run ./examples/webhooks
//
// The reusable part is sender.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"

	"golang.org/x/time/rate"

	"github.com/galley/galley/executor"
)

const (
	tenantCount, hostCount, eventCount = 300, 6, 5
	requestsPerSecond, burst           = 200, 5 // for each host
	workerCount                        = 32
)

func main() {
	r := newReceiver()
	if err := deliverAll(context.Background(), r); err != nil {
		log.Fatal(err)
	}
	fmt.Print(r.getCounts())
}

func deliverAll(ctx context.Context, r *receiver) error {
	var tenants []tenant
	for h := range hostCount {
		host := httptest.NewServer(r)
		defer host.Close()
		limiter := rate.NewLimiter(requestsPerSecond, burst)
		for i := h; i < tenantCount; i += hostCount {
			name := fmt.Sprintf("tenant-%03d", i)
			tenants = append(tenants, tenant{name, host.URL + "/" + name, limiter})
		}
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workerCount}}
	defer client.CloseIdleConnections()

	pool, err := executor.New("webhooks", executor.Fixed(workerCount))
	if err != nil {
		return err
	}
	for event := range eventCount {
		for _, recipient := range tenants {
			if err := sendEvent(ctx, pool, client, recipient, strconv.Itoa(event)); err != nil {
				return errors.Join(err, pool.Close())
			}
		}
	}
	return pool.Close() // waits for the last attempt
}
