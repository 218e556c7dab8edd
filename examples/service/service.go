package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

const (
	maxUploadBytes = 8 << 20
	saveTimeout    = 10 * time.Second
	abortTimeout   = time.Second // for canceled tasks to return, after a drain that failed

	// statusClientClosedRequest is nginx's code for a client that disconnected. It reaches
	// only the request's span, where it does not count as a server error.
	statusClientClosedRequest = 499
)

// A saveFunc stores a thumbnail under an id.
type saveFunc func(ctx context.Context, id string, thumbnail []byte) error

// A service is an HTTP server and its two pools. Tasks are submitted in one direction:
// from the server to thumbnails, and then to archive.
type service struct {
	server     *http.Server
	thumbnails *executor.Pool
	archive    *executor.Pool
	save       saveFunc
	timeout    time.Duration // for a request's tasks
}

func newService(workers, queue int, save saveFunc, plugins ...hooks.Plugin) (*service, error) {
	// A client waits for each of these tasks, so an immediate rejection is
	// preferable to a long queue wait.
	thumbnails, err := executor.New("thumbnails",
		executor.WithWorkers(workers, workers),
		executor.WithQueue(queue, executor.Abort),
		executor.WithStuckAfter(2*workTimeout),
		executor.WithHooks(plugins...),
	)
	if err != nil {
		return nil, err
	}
	// The expensive resize has completed by this stage, so submitters block instead of failing.
	// A separate pool prevents a slow disk from occupying the thumbnail workers.
	archive, err := executor.New("archive",
		executor.WithWorkers(4, 4),
		executor.WithQueue(256, executor.Block),
		executor.WithStuckAfter(2*saveTimeout),
		executor.WithHooks(plugins...),
	)
	if err != nil {
		return nil, errors.Join(err, thumbnails.Close())
	}

	s := &service{thumbnails: thumbnails, archive: archive, save: save, timeout: workTimeout}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /thumbnails", s.serveThumbnail)
	s.server = newServer(otelhttp.NewHandler(mux, "request"))
	return s, nil
}

func (s *service) serveThumbnail(w http.ResponseWriter, r *http.Request) {
	upload, err := readUpload(w, r)
	if err != nil {
		writeError(w, r, err)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), s.timeout)
	defer cancel()

	// Invoke binds the task to the request context: if the client disconnects, the task is
	// canceled, which frees its queue slot.
	thumbnail, err := executor.Invoke(ctx, s.thumbnails, func(ctx context.Context) ([]byte, error) {
		return makeThumbnail(ctx, upload)
	}, executor.Named("resize"))
	if err != nil {
		writeError(w, r, err)
		return
	}

	// Execute does not: this task is part of the request's trace, but outlives the
	// request. It is accepted before the response, so a 200 means that it will
	// run. If it fails, the pool reports a lost error.
	id := rand.Text()
	err = s.archive.Execute(ctx, func(ctx context.Context) error {
		return s.save(ctx, id, thumbnail)
	}, executor.Named("save"), executor.Timeout(saveTimeout))
	if err != nil {
		writeError(w, r, err)
		return
	}

	w.Header().Set("Content-Type", "image/png")
	w.Header().Set("Thumbnail-Id", id)
	_, _ = w.Write(thumbnail) // fails only if the client has disconnected
}

// readUpload reads and checks the image before it is submitted to a worker, so
// that neither a slow client nor an oversized image can occupy one.
func readUpload(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > maxUploadBytes {
		return nil, &http.MaxBytesError{Limit: maxUploadBytes}
	}
	upload, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxUploadBytes))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errInvalidImage, err)
	}
	return upload, checkImage(upload)
}

// writeError maps err to an HTTP status. It responds with 503 only for a task
// that a pool rejected or shed, so the 503s and those counters are equal.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	_, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	expired := errors.Is(err, executor.ErrDropped) && errors.Is(err, context.DeadlineExceeded)
	switch {
	case errors.Is(err, executor.ErrFull) && !expired, errors.Is(err, executor.ErrClosed):
		w.Header().Set("Retry-After", "1")
		http.Error(w, "server overloaded; retry later", http.StatusServiceUnavailable)
	case errors.Is(err, os.ErrDeadlineExceeded):
		http.Error(w, "the upload timed out", http.StatusRequestTimeout)
	case errors.Is(r.Context().Err(), context.Canceled):
		w.WriteHeader(statusClientClosedRequest)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), errors.Is(err, executor.ErrDropped):
		// It exceeded s.timeout or the drain timeout.
		http.Error(w, "thumbnail generation timed out", http.StatusGatewayTimeout)
	case isTooLarge:
		http.Error(w, fmt.Sprintf("the upload exceeds %d bytes", maxUploadBytes), http.StatusRequestEntityTooLarge)
	case errors.Is(err, errTooLarge):
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
	case errors.Is(err, errInvalidImage):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		slog.ErrorContext(r.Context(), "request failed", "error", err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}

// shutdown finishes the work that was accepted. If ctx ends first, it cancels
// the remaining tasks, so that clients get a response, the hooks
// report each abandoned task, and spans are ended.
func (s *service) shutdown(ctx context.Context) error {
	err := s.drain(ctx)
	if err == nil {
		return nil
	}
	s.thumbnails.ShutdownNow()
	s.archive.ShutdownNow()
	return fmt.Errorf("drain aborted: %w", errors.Join(err, stopWithTimeout(abortTimeout, s.drain), s.server.Close()))
}

// drain stops each stage before the stage that it submits to. In any other order, a
// request that was accepted would be rejected by a closed pool.
func (s *service) drain(ctx context.Context) error {
	return errors.Join(
		s.server.Shutdown(ctx),
		s.thumbnails.Shutdown(ctx),
		s.archive.Shutdown(ctx),
	)
}
