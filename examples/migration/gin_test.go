package migration

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/galley/galley/executor"
)

// gin reuses a handler's context for another request as soon as the handler has
// returned, and before the first request's own context ends.
func TestInvoke_AcceptsAGinContext(t *testing.T) {
	pool, err := executor.New("gin")
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	getUser := func(ctx context.Context) (string, error) {
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		default:
			return ctx.Value("user").(string), nil
		}
	}

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.ContextWithFallback = true
	router.GET("/:user", func(c *gin.Context) {
		c.Set("user", c.Param("user"))
		name, err := executor.Invoke(c, pool, getUser)
		group := executor.NewGroup(c, pool)
		group.Go(func(ctx context.Context) error { _, err := getUser(ctx); return err })
		if groupErr := group.Wait(); err != nil || groupErr != nil {
			t.Error(err, groupErr)
		}
		c.String(http.StatusOK, name)
	})
	server := httptest.NewServer(router)
	defer server.Close()

	var clients sync.WaitGroup
	for i := range 32 {
		clients.Go(func() {
			expected := string(rune('A' + i%26))
			for range 50 {
				response, err := server.Client().Get(server.URL + "/" + expected)
				if err != nil {
					t.Error(err)
					return
				}
				actual, err := io.ReadAll(response.Body)
				if response.Body.Close(); err != nil || string(actual) != expected {
					t.Errorf("got %q and %v, expected %q", actual, err, expected)
				}
			}
		})
	}
	clients.Wait()
}
