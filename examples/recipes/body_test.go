package recipes

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func downloadBody(ctx context.Context, pool *executor.Pool, req *http.Request, destination io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	resp, err := executor.Invoke(ctx, pool, func(ctx context.Context) (*http.Response, error) {
		return http.DefaultClient.Do(req.WithContext(ctx))
	})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(destination, resp.Body) // the worker is free by now
	return err
}

func TestDownloadBody_ReadsAfterTheTaskReturns(t *testing.T) {
	pool := newPool(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		if pool.Wait(r.Context()) == nil {
			_, _ = io.WriteString(w, "sent after the task")
		}
	}))
	defer server.Close()
	req, err := http.NewRequest(http.MethodGet, server.URL, nil)
	require.NoError(t, err)

	var body strings.Builder
	require.NoError(t, downloadBody(t.Context(), pool, req, &body))
	if body.String() != "sent after the task" {
		t.Errorf("the body is %q, expected the text sent after the task", &body)
	}
}
