package inspect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/inspect"
)

func Example() {
	view := inspect.New()
	pool, err := executor.New("thumbnails", executor.WithHooks(view))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	admin := http.NewServeMux()
	admin.Handle("/debug/pools", view)

	// A browser would get the page. A script requests JSON.
	response := httptest.NewRecorder()
	admin.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/pools?format=json", nil))
	var report struct {
		Pools []struct{ Name, State string }
	}
	if err := json.NewDecoder(response.Body).Decode(&report); err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Pools)
	// Output: [{thumbnails running}]
}

// The snapshot that the view renders is public, and needs no plugin.
func Example_customView() {
	pool, err := executor.New("thumbnails", executor.WithWorkers(1, 1))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	release := make(chan struct{})
	defer close(release)
	for _, name := range []string{"a.png", "b.png", "c.png", "d.png"} {
		resize := func(context.Context) error { <-release; return nil }
		if err := pool.Execute(context.Background(), resize, executor.Named(name)); err != nil {
			log.Fatal(err)
		}
	}

	snapshot := pool.Snapshot(2) // at most 2 entries in each list
	fmt.Println(snapshot.Stats.Queued, "queued")
	for _, queued := range snapshot.Queued {
		fmt.Println("next:", queued.Task.Name())
	}
	// Output:
	// 3 queued
	// next: b.png
	// next: c.png
}
