package main

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func encodePNG(t *testing.T, width, height int) []byte {
	t.Helper()
	var b bytes.Buffer
	require.NoError(t, png.Encode(&b, image.NewGray(image.Rect(0, 0, width, height))))
	return b.Bytes()
}

// encodeJPEGWithDeclaredSize returns a small JPEG whose header declares the given size.
func encodeJPEGWithDeclaredSize(t *testing.T, width, height int) []byte {
	t.Helper()
	var b bytes.Buffer
	require.NoError(t, jpeg.Encode(&b, image.NewGray(image.Rect(0, 0, 8, 8)), nil))
	frame := b.Bytes()[bytes.Index(b.Bytes(), []byte{0xff, 0xc0}):]
	copy(frame[5:], []byte{byte(height >> 8), byte(height), byte(width >> 8), byte(width)})
	return b.Bytes()
}

func discardThumbnail(context.Context, string, []byte) error { return nil }

// newTestService has one worker, a queue of one, and no log.
func newTestService(t *testing.T, save saveFunc, h hooks.Hooks) *service {
	t.Helper()
	h.LogsFailures = true
	s, err := newService(1, 1, save, h)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, stopWithTimeout(time.Minute, s.shutdown)) })
	return s
}

func (s *service) postImage(ctx context.Context, body io.Reader) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.server.Handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/thumbnails", body))
	return w
}

// postAsync returns, once the request has finished or blocked, a channel for its status.
func (s *service) postAsync(ctx context.Context, t *testing.T) <-chan int {
	body, status := bytes.NewReader(encodePNG(t, 8, 8)), make(chan int, 1)
	go func() { status <- s.postImage(ctx, body).Code }()
	synctest.Wait()
	return status
}

// newBlockingResizeHooks makes each resize wait until release is closed or it is canceled.
func newBlockingResizeHooks(release <-chan struct{}) hooks.Hooks {
	return hooks.Hooks{BeforeExecute: func(ctx context.Context, task hooks.TaskInfo) context.Context {
		if task.Name() == "resize" {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return ctx
	}}
}

func assertStatus(t *testing.T, actual, expected int) {
	t.Helper()
	if actual != expected {
		t.Errorf("got status %d, expected %d", actual, expected)
	}
}

func TestServeThumbnail_KeepsAspectRatioAndNeverUpscales(t *testing.T) {
	s := newTestService(t, discardThumbnail, hooks.Hooks{})
	for _, tt := range []struct {
		upload   []byte
		expected image.Point
	}{
		{encodePNG(t, 512, 256), image.Pt(256, 128)},
		{encodePNG(t, 100, 400), image.Pt(64, 256)},
		{encodePNG(t, maxSide, 1), image.Pt(256, 1)},
		{encodePNG(t, 30, 20), image.Pt(30, 20)},
		{encodeJPEGWithDeclaredSize(t, 8, 8), image.Pt(8, 8)},
	} {
		thumbnail, err := png.Decode(s.postImage(t.Context(), bytes.NewReader(tt.upload)).Body)
		require.NoError(t, err)
		if actual := thumbnail.Bounds().Size(); actual != tt.expected {
			t.Errorf("got %v, expected %v", actual, tt.expected)
		}
	}
}

func TestServeThumbnail_RejectsInvalidUploads(t *testing.T) {
	oversizedBody := make([]byte, maxUploadBytes+1)
	for _, tt := range []struct {
		name              string
		body              io.Reader
		status            int
		cause             string
		expectedTaskCount uint64
	}{
		{"empty", http.NoBody, 400, "PNG or JPEG", 0},
		{"text", strings.NewReader("<html>"), 400, "PNG or JPEG", 0},
		{"no pixels", bytes.NewReader(encodeJPEGWithDeclaredSize(t, 0, 0)), 400, "no pixels", 0},
		{"truncated", bytes.NewReader(encodePNG(t, 64, 64)[:50]), 400, "PNG or JPEG", 1},
		{"read timeout", iotest.ErrReader(os.ErrDeadlineExceeded), 408, "timed out", 0},
		{"too many bytes", bytes.NewReader(oversizedBody), 413, "8388608 bytes", 0},
		{"too many bytes, undeclared", io.MultiReader(bytes.NewReader(oversizedBody)), 413, "8388608 bytes", 0},
		{"too many pixels", bytes.NewReader(encodeJPEGWithDeclaredSize(t, 4000, 4001)), 413, "4000x4001", 0},
		{"too tall", bytes.NewReader(encodeJPEGWithDeclaredSize(t, 1, maxSide+1)), 413, "1x10001", 0},
		{"too wide", bytes.NewReader(encodeJPEGWithDeclaredSize(t, maxSide+1, 1)), 413, "10001x1", 0},
	} {
		t.Run(tt.name, func(t *testing.T) {
			s := newTestService(t, discardThumbnail, hooks.Hooks{})
			w := s.postImage(t.Context(), tt.body)
			assertStatus(t, w.Code, tt.status)
			if !strings.Contains(w.Body.String(), tt.cause) {
				t.Errorf("got %q, expected it to contain %q", w.Body, tt.cause)
			}
			if actual := s.thumbnails.Stats().Submitted; actual != tt.expectedTaskCount {
				t.Errorf("%d tasks were submitted, expected %d", actual, tt.expectedTaskCount)
			}
		})
	}
}

func TestServeThumbnail_FullPoolReturns503Immediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		s := newTestService(t, discardThumbnail, newBlockingResizeHooks(release))
		running, queued := s.postAsync(t.Context(), t), s.postAsync(t.Context(), t)

		w := s.postImage(t.Context(), bytes.NewReader(encodePNG(t, 8, 8)))
		assertStatus(t, w.Code, 503)
		if w.Header().Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
		close(release)
		assertStatus(t, <-running, 200)
		assertStatus(t, <-queued, 200)
	})
}

func TestServeThumbnail_DisconnectFreesTheQueueSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		s := newTestService(t, discardThumbnail, newBlockingResizeHooks(release))
		ctx, disconnect := context.WithCancel(t.Context())
		running, disconnected := s.postAsync(t.Context(), t), s.postAsync(ctx, t)
		disconnect()
		assertStatus(t, <-disconnected, statusClientClosedRequest)

		next := s.postAsync(t.Context(), t)
		close(release)
		assertStatus(t, <-running, 200)
		assertStatus(t, <-next, 200)
	})
}

func TestServeThumbnail_TimeoutReturns504(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTestService(t, discardThumbnail, newBlockingResizeHooks(nil))
		shortCtx, cancel := context.WithTimeout(t.Context(), workTimeout/2)
		defer cancel()
		running, queued := s.postAsync(t.Context(), t), s.postAsync(shortCtx, t)
		assertStatus(t, <-queued, 504)
		assertStatus(t, <-running, 504)
	})
}

// newSlowSave takes one second for each thumbnail, and counts those that it saves.
func newSlowSave(saved *atomic.Int64) saveFunc {
	return func(ctx context.Context, _ string, _ []byte) error {
		select {
		case <-time.After(time.Second):
			saved.Add(1)
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestShutdown_DrainsArchiveTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var saved atomic.Int64
		s := newTestService(t, newSlowSave(&saved), hooks.Hooks{})
		for range 10 {
			assertStatus(t, <-s.postAsync(t.Context(), t), 200)
		}
		if n := saved.Load(); n != 0 {
			t.Errorf("responses waited for %d saves", n)
		}
		require.NoError(t, stopWithTimeout(drainTimeout, s.shutdown))
		if n := saved.Load(); n != 10 {
			t.Errorf("saved %d of 10", n)
		}
	})
}

func TestShutdown_TimeoutReportsAbandonedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var saved atomic.Int64
		s := newTestService(t, newSlowSave(&saved), hooks.Hooks{})
		for range 10 {
			assertStatus(t, <-s.postAsync(t.Context(), t), 200)
		}
		err := stopWithTimeout(1500*time.Millisecond, s.shutdown)
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "2 queued") {
			t.Errorf("got %v", err)
		}
		if st := s.archive.Stats(); st.State != hooks.StateTerminated || st.Succeeded != 4 || st.Lost != 4 || st.Dropped != 2 {
			t.Errorf("expected 4 saved, 4 canceled and 2 dropped; got %+v", st)
		}
	})
}

func TestShutdown_TimeoutStillRespondsToClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTestService(t, discardThumbnail, newBlockingResizeHooks(nil))
		running, queued := s.postAsync(t.Context(), t), s.postAsync(t.Context(), t)
		startTime := time.Now()
		if err := stopWithTimeout(time.Second, s.shutdown); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		assertStatus(t, <-running, 504)
		assertStatus(t, <-queued, 504)
		if elapsed := time.Since(startTime); elapsed != time.Second {
			t.Errorf("the responses took %v", elapsed)
		}
	})
}

func TestIsExportConfigured_ReadsTheEnvironment(t *testing.T) {
	for env, expected := range map[string]bool{
		"":                                      false,
		"OTEL_EXPORTER_OTLP_ENDPOINT=x":         true,
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=x":  true,
		"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=x": false,
		"OTEL_TRACES_EXPORTER=otlp":             true,
		"OTEL_TRACES_EXPORTER=otlp OTEL_SDK_DISABLED=TRUE": false,
	} {
		t.Run(env, func(t *testing.T) {
			for _, inherited := range os.Environ() {
				if name, _, _ := strings.Cut(inherited, "="); strings.HasPrefix(name, "OTEL_") {
					t.Setenv(name, "")
				}
			}
			for setting := range strings.FieldsSeq(env) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			if actual := isExportConfigured("TRACES"); actual != expected {
				t.Errorf("got %v, expected %v", actual, expected)
			}
		})
	}
}
