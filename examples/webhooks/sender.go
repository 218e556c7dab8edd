package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/galley/galley/executor"
)

// A tenant has an endpoint on a host that it may share with others.
type tenant struct {
	name, url string
	limiter   *rate.Limiter // one for each host
}

var backoff = executor.Backoff{Attempts: 4, First: 50 * time.Millisecond, Max: time.Second}

// sendEvent accepts an event for delivery. The pool holds the backlog, so a tenant
// that is slow or down delays only itself, until its backlog is half of the queue
// and sendEvent blocks. An event that fails its last attempt is logged as lost,
// with the tenant as its key.
func sendEvent(ctx context.Context, pool *executor.Pool, client *http.Client, recipient tenant, event string) error {
	return pool.Execute(ctx, func(ctx context.Context) error { return postEvent(ctx, client, recipient.url, event) },
		executor.Named("webhook"),
		executor.Serial(recipient.name),   // in order, even across retries
		executor.Paced(recipient.limiter), // each attempt takes a token
		executor.Retry(backoff),           // holds no worker while it waits
		executor.Timeout(2*time.Second),   // for each attempt
	)
}

// postEvent makes one attempt, and returns an error that determines whether and when to retry.
func postEvent(ctx context.Context, client *http.Client, url, event string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(event))
	if err != nil {
		return executor.Permanent(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("event %s: %w", event, err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 4<<10) // so that the connection can be reused

	if resp.StatusCode < 300 {
		return nil
	}
	err = fmt.Errorf("event %s: %s", event, resp.Status)
	if resp.StatusCode < 500 && resp.StatusCode != http.StatusTooManyRequests {
		return executor.Permanent(err)
	}
	if seconds, parseErr := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); parseErr == nil {
		return executor.RetryAfter(err, min(time.Duration(seconds)*time.Second, time.Minute))
	}
	return err
}
