package migration

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
)

// A request is what gin and fasthttp pass to a handler: a context that the
// framework reuses for the next request.
type request struct {
	context.Context
	user string
}

func (r *request) Value(key any) any {
	if key == "user" {
		return r.user
	}
	return r.Context.Value(key)
}

func handleRequestUnsafely(c *request, pool *executor.Pool) error {
	// Wrong: by the time the task runs, c is another request.
	return pool.Execute(c, func(ctx context.Context) error {
		return auditUser(ctx, ctx.Value("user").(string))
	})
}

func handleRequestSafely(c *request, pool *executor.Pool) error {
	user := c.Value("user").(string)
	ctx := trace.ContextWithSpanContext(context.Background(), trace.SpanContextFromContext(c))
	return pool.Execute(ctx, func(ctx context.Context) error {
		return auditUser(ctx, user)
	})
}

func auditUser(ctx context.Context, user string) error {
	fmt.Println(user, "in trace", trace.SpanContextFromContext(ctx).TraceID()[0])
	return nil
}

func Example_recycledContext() {
	newRequest := func(user string, traceID byte) request {
		span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{traceID}, SpanID: trace.SpanID{1}})
		return request{trace.ContextWithSpanContext(context.Background(), span), user}
	}
	for _, handler := range []func(*request, *executor.Pool) error{handleRequestUnsafely, handleRequestSafely} {
		var deferredTask func() // the task, delayed until the context is recycled
		pool, err := executor.Wrap("audit", func(run func()) error { deferredTask = run; return nil })
		if err != nil {
			log.Fatal(err)
		}
		c := newRequest("ann", 1)
		if err := handler(&c, pool); err != nil {
			log.Fatal(err)
		}
		c = newRequest("bob", 2)
		deferredTask()
		pool.Close()
	}
	// Output:
	// bob in trace 2
	// ann in trace 1
}
