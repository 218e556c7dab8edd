package promx_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/promx"
)

// printLines prints the lines of a scrape that begin with prefix.
func printLines(metrics http.Handler, prefix string) {
	resp := httptest.NewRecorder()
	metrics.ServeHTTP(resp, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(resp.Body.String()) {
		if strings.HasPrefix(line, prefix) {
			fmt.Print(line)
		}
	}
}

func Example() {
	registry := prometheus.NewRegistry()
	pool, err := executor.New("mail", executor.WithHooks(promx.New(registry)))
	if err != nil {
		log.Fatal(err)
	}
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{EnableOpenMetrics: true})

	if err := pool.Go(func() {}); err != nil {
		log.Fatal(err)
	}
	pool.Close()
	printLines(metrics, "executor_tasks_completed_total")
	// Output:
	// executor_tasks_completed_total{outcome="canceled",pool="mail"} 0
	// executor_tasks_completed_total{outcome="error",pool="mail"} 0
	// executor_tasks_completed_total{outcome="panic",pool="mail"} 0
	// executor_tasks_completed_total{outcome="success",pool="mail"} 1
	// executor_tasks_completed_total{outcome="timeout",pool="mail"} 0
}

func ExampleNew_options() {
	registry := prometheus.NewRegistry()
	plugin := promx.New(registry,
		promx.WithNamespace("shop"),
		promx.WithConstLabels(prometheus.Labels{"tier": "web"}),
		promx.WithBuckets(0.01, 0.1, 1, 10),
		promx.WithTaskLabel(20),
	)
	pool, err := executor.New("mail", executor.WithHooks(plugin))
	if err != nil {
		log.Fatal(err)
	}
	if err := pool.Execute(context.Background(), noopTask, executor.Named("receipt")); err != nil {
		log.Fatal(err)
	}
	pool.Close()
	printLines(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), "shop_executor_task_run_seconds_count")
	// Output:
	// shop_executor_task_run_seconds_count{pool="mail",task="_OTHER",tier="web"} 0
	// shop_executor_task_run_seconds_count{pool="mail",task="receipt",tier="web"} 1
}
