package recipes

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/puddle/v2"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/internal/require"
)

func newParserPool(workerCount int32) (*puddle.Pool[*parser], error) {
	return puddle.NewPool(&puddle.Config[*parser]{Constructor: openParser, Destructor: (*parser).Close, MaxSize: workerCount})
}

func parseFile(ctx context.Context, pool *executor.Pool, parsers *puddle.Pool[*parser], file string) error {
	return pool.Execute(ctx, func(ctx context.Context) error {
		resource, err := parsers.Acquire(ctx)
		if err != nil {
			return err
		}
		defer resource.Release()
		return resource.Value().Parse(file)
	})
}

// A parser is expensive to open, and fails if two tasks use it concurrently.
type parser struct{ isBusy atomic.Bool }

var openedParserCount, closedParserCount atomic.Int32

func openParser(context.Context) (*parser, error) {
	openedParserCount.Add(1)
	return new(parser), nil
}

func (p *parser) Parse(string) error {
	if p.isBusy.Swap(true) {
		return errors.New("the parser is in use")
	}
	time.Sleep(time.Second)
	p.isBusy.Store(false)
	return nil
}

func (p *parser) Close() { closedParserCount.Add(1) }

func TestParseFile_ReusesOneParserForEachWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		openedParserCount.Store(0)
		closedParserCount.Store(0)
		pool := executortest.NewPool(t, executor.Fixed(3))
		parsers, err := newParserPool(3)
		require.NoError(t, err)
		start := time.Now()
		for range 21 {
			require.NoError(t, parseFile(t.Context(), pool, parsers, "a.txt"))
		}
		require.NoError(t, pool.Close())
		parsers.Close()
		opened, closed, elapsed := openedParserCount.Load(), closedParserCount.Load(), time.Since(start)
		if opened != 3 || closed != 3 || elapsed != 7*time.Second {
			t.Errorf("%d parsers were opened and %d closed in %v, expected 3 and 3 in 7s", opened, closed, elapsed)
		}
	})
}
