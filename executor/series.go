package executor

import (
	"context"
	"fmt"
	"time"

	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/pool"
	"github.com/galley/galley/internal/taskctx"
)

// A Series is a task that repeats. Its methods may be called from any goroutine.
type Series struct {
	core pool.Series
}

// Repeat runs fn at the given cadence until the series is stopped, ctx is done
// or the pool is shut down. Runs never overlap. A run that fails is reported as
// lost, and the series continues. Each run is admitted as by [Schedule], with opts.
// The runs share a context, which ends with the series.
func (p *Pool) Repeat(ctx context.Context, c Cadence, fn Task, opts ...TaskOption) (*Series, error) {
	r := request{Kind: pool.KindSeries, Function: taskFunction(fn), PC: observe.GetPC(fn), Delay: c.first}
	if err := p.parseRequest(ctx, fn == nil, opts, &r); err != nil {
		return nil, err
	}
	if err := c.validate(); err != nil {
		return nil, p.core.WrapError(err)
	}
	s := new(Series)
	var recurrence pool.Recurrence = &interval{c}
	if c.isCalendar {
		cal, now := &calendar{cadence: c, series: &s.core}, readWallClock()
		r.Delay = cal.setRunTime(cal.getNextRunTime(now))
		if cal.runTime.IsZero() {
			return nil, p.core.WrapError(fmt.Errorf("the schedule of Calendar has no time after %s; check that its dates exist", now.Format(time.RFC3339)))
		}
		recurrence, r.Listener = cal, cal
	}
	r.Handle, r.Parent = &s.core.Handle, taskctx.NewParent(ctx)
	s.core.Init(&p.core, r.Parent, recurrence)
	if err := p.submit(&r); err != nil {
		r.Parent.Cancel(nil)
		return nil, err
	}
	return s, nil
}

// Stop ends the series and cancels the context of a run in progress.
// It does not wait: see [Series.Done].
func (s *Series) Stop() { s.core.Stop() }

// Done returns a channel that is closed when the series has ended and its last
// run has returned.
func (s *Series) Done() <-chan struct{} { return s.core.Handle.Done() }

// Skipped returns how many ticks have been missed so far. Those of a [Calendar] are
// counted when the run that delayed them ends, up to 10,000 for each run.
func (s *Series) Skipped() uint64 { return s.core.CountSkipped() }

// An interval is the [pool.Recurrence] of a [FixedRate] or [FixedDelay] series.
type interval struct{ Cadence }

func (i *interval) GetNextTick(lastTick, now monitor.Time) monitor.Time {
	if !i.isFixedRate {
		return now.Add(i.period)
	}
	return lastTick.Add(time.Duration(i.CountSkipped(lastTick, now)) * i.period).Add(i.period)
}

func (i *interval) CountSkipped(tick, now monitor.Time) uint64 {
	if !i.isFixedRate {
		return 0
	}
	return uint64(max(0, now.Since(tick)-1) / i.period) // a tick equal to now is not missed
}

func (i *interval) DrawJitter() time.Duration { return i.drawJitter() }
func (i *interval) Period() time.Duration     { return i.period }
