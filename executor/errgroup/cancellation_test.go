package errgroup_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/internal/logtest"
)

func TestObserve_FailureWrappedWithCancellationIsShadowed(t *testing.T) {
	rollbackErr := fmt.Errorf("rollback failed: %w (after %w)", fs.ErrClosed, context.Canceled)
	for name, newGroup := range map[string]func(context.Context) *errgroup.Group{
		"WithContext": func(ctx context.Context) *errgroup.Group { g, _ := errgroup.WithContext(ctx); return g },
		"zero Group":  func(context.Context) *errgroup.Group { return new(errgroup.Group) },
	} {
		t.Run(name, func(t *testing.T) {
			log := logtest.Default(t)
			synctest.Test(t, func(t *testing.T) {
				recorder, _ := startObserving(t)
				pool, err := executor.New("inner")
				if err != nil {
					t.Fatal(err)
				}
				defer pool.Close()
				otherCtx, cancel := context.WithCancelCause(t.Context())
				cancel(fs.ErrExist)

				g := newGroup(t.Context())
				g.Go(returnAfter(1, io.EOF))
				g.Go(returnAfter(2, rollbackErr))
				g.Go(func() error { // its error wraps a cause that is not the group's
					time.Sleep(3 * time.Second)
					return pool.Execute(otherCtx, func(context.Context) error { return nil }, executor.Attached())
				})
				if err := g.Wait(); !errors.Is(err, io.EOF) {
					t.Errorf("Wait = %v, expected EOF", err)
				}
				if s := recorder.pool.Stats(); !slices.Equal(recorder.getMessages(), []string{rollbackErr.Error()}) || s.FailedBy.Canceled != 2 {
					t.Errorf("lost %q with FailedBy = %+v, expected only %q and 2 canceled", recorder.getMessages(), s.FailedBy, rollbackErr)
				}
			})
			log.RequireLine(t, "task error lost", logtest.Line{"level": "WARN", "reason": "shadowed"})
		})
	}
}

func TestObserve_UncancelableParentIsNotTreatedAsZeroGroup(t *testing.T) {
	logtest.Default(t)
	for _, parent := range []context.Context{context.Background(), context.WithoutCancel(context.Background())} {
		synctest.Test(t, func(t *testing.T) {
			recorder, _ := startObserving(t)
			g, _ := errgroup.WithContext(parent)
			g.Go(returnAfter(1, fmt.Errorf("fetch: %w", context.Canceled))) // the group's context is not done
			time.Sleep(time.Minute)
			if s := recorder.pool.Stats(); s.FailedBy.Error != 1 || s.LostBy.Unread != 1 {
				t.Errorf("%v: FailedBy = %+v and LostBy = %+v, expected 1 error and 1 unread", parent, s.FailedBy, s.LostBy)
			}
		})
	}
}
