package recipes

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/slogx"
)

type requestIDKey struct{}

type idHandler struct{ slog.Handler }

func (h idHandler) Handle(ctx context.Context, r slog.Record) error {
	if id, ok := ctx.Value(requestIDKey{}).(string); ok {
		r = r.Clone()
		r.AddAttrs(slog.String("request_id", id))
	}
	return h.Handler.Handle(ctx, r)
}

func (h idHandler) WithAttrs(a []slog.Attr) slog.Handler { return idHandler{h.Handler.WithAttrs(a)} }
func (h idHandler) WithGroup(name string) slog.Handler   { return idHandler{h.Handler.WithGroup(name)} }

func TestIDHandler_AddsTheRequestIDToEachTaskLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		logger := slog.New(idHandler{slog.NewTextHandler(&out, nil)}).With("service", "mail")
		pool := newPool(t, executor.WithHooks(slogx.New(logger)))

		ctx := context.WithValue(t.Context(), requestIDKey{}, "r-17")
		sendMail := func(ctx context.Context) error {
			logger.InfoContext(ctx, "sending")
			return errors.New("mailbox is full")
		}
		require.NoError(t, pool.Execute(ctx, sendMail))
		require.NoError(t, pool.Close())
		if err := pool.Execute(ctx, sendMail); !errors.Is(err, executor.ErrClosed) {
			t.Errorf("Execute returned %v, expected ErrClosed", err)
		}
		synctest.Wait()

		for _, message := range []string{"sending", "task error lost", "task rejected"} {
			_, remaining, _ := strings.Cut(out.String(), message)
			if line, _, _ := strings.Cut(remaining, "\n"); !strings.HasSuffix(line, "request_id=r-17") {
				t.Errorf("no line %q with the id in:\n%s", message, &out)
			}
		}
	})
}
