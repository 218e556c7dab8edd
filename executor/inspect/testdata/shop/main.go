// Shop prints the view's report once a task is stuck in store.Load.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/inspect"

	"shop/store"
)

func main() {
	view := inspect.New()
	pool, err := executor.New("orders", executor.WithHooks(view), executor.WithStuckAfter(50*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}
	if err := pool.Go(func() { store.Load() }); err != nil {
		log.Fatal(err)
	}
	var report string
	for deadline := time.Now().Add(time.Minute); !strings.Contains(report, "time.Sleep") && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		response := httptest.NewRecorder()
		view.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
		report = response.Body.String()
	}
	fmt.Println(report)
}
