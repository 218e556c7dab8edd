package errgroup

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/standalone"
)

var (
	observersMu     sync.Mutex
	observers       []*standalone.Observer              // those not stopped, oldest first
	currentObserver atomic.Pointer[standalone.Observer] // the last of them; written under observersMu
)

// Observe makes every function that is passed to a [Group] from now on, anywhere in the
// process, a task of a pool with this name and these plugins. The pool does not schedule
// anything. It reports no task as stuck, since a group's functions often run as long as the
// program.
//
// A group's limit is reported as the pool's: a function that is submitted to a full group
// counts as a saturation, and is then queued while Go waits, or rejected by TryGo.
//
// A group's first error is lost, as unread, if Wait is not called before the group has been
// idle for ten seconds, or five minutes have passed. A later error is lost as shadowed, unless
// it only reports the cancellation. A panic is lost too, and then crashes the process. A call
// of [runtime.Goexit] is also lost, and the group ignores it.
//
// A later call of Observe replaces this one until it is stopped.
//
// stop ends the observation and flushes the plugins. It does not wait for running functions:
// they are observed until they return, and the pool then terminates. It may be called more
// than once.
func Observe(name string, plugins ...hooks.Plugin) (stop func(), err error) {
	settings := observe.DefaultSettings()
	settings.StuckAfter = 0
	o, err := standalone.NewObserver(name, settings, plugins)
	if err != nil {
		return nil, err
	}
	observersMu.Lock()
	defer observersMu.Unlock()
	observers = append(observers, o)
	currentObserver.Store(o)
	return sync.OnceFunc(func() {
		unregisterObserver(o)
		o.Close()
	}), nil
}

// unregisterObserver removes o, and makes the latest remaining observer current.
func unregisterObserver(o *standalone.Observer) {
	observersMu.Lock()
	defer observersMu.Unlock()
	observers = slices.DeleteFunc(observers, func(other *standalone.Observer) bool { return other == o })
	var latest *standalone.Observer
	if n := len(observers); n > 0 {
		latest = observers[n-1]
	}
	currentObserver.Store(latest)
}
