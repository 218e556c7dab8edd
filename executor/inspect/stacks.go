package inspect

import (
	"cmp"
	"path"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/goroutine"
)

const (
	// The maximum age of a cached profile.
	maxRequestedProfileAge = time.Second
	maxStuckProfileAge     = 5 * time.Second // for a poll of a pool with stuck tasks

	// [goroutine.Stacks] limits the CPU time of all profiles in the process, so with very many
	// goroutines it can block for seconds. A request then gets the previous profile, if any.
	profileTimeout = time.Second
)

// A profiler shares one goroutine profile between all pools and concurrent requests.
type profiler struct {
	latest atomic.Pointer[stackProfile]

	mu      sync.Mutex
	pending chan struct{} // closed when the profile in progress is done; nil if none is
}

// A stackProfile has the stacks of the tasks of all pools in a view. It is immutable.
type stackProfile struct {
	startTime, endTime time.Time
	byStackID          map[uint][]frame
	byPoolID           map[int]*stacks
}

// getProfile returns the latest profile if it is at most maxAge old, and otherwise takes one.
// It returns nil if the first profile takes longer than profileTimeout.
func (v *View) getProfile(maxAge time.Duration) *stackProfile {
	p := &v.profiler
	p.mu.Lock()
	if latest := p.latest.Load(); latest != nil && time.Since(latest.endTime).Abs() <= maxAge {
		p.mu.Unlock()
		return latest
	}
	if p.pending == nil {
		p.pending = make(chan struct{})
		go func() {
			p.latest.Store(takeProfile(v.listMonitors()))
			p.mu.Lock()
			defer p.mu.Unlock()
			close(p.pending)
			p.pending = nil
		}()
	}
	done := p.pending
	p.mu.Unlock()
	select {
	case <-done:
	case <-time.After(profileTimeout):
	}
	return p.latest.Load()
}

func takeProfile(monitors []*poolMonitor) *stackProfile {
	p := &stackProfile{byStackID: map[uint][]frame{}, byPoolID: map[int]*stacks{}}
	texts := goroutine.Stacks(func() (marks []goroutine.Mark) {
		for _, m := range monitors {
			for _, t := range m.takeSnapshot(0).Running {
				marks = append(marks, goroutine.Mark(t.StackID))
			}
		}
		p.startTime = time.Now()
		return marks
	})
	parsed := map[string][]frame{}
	for mark, text := range texts {
		if _, exists := parsed[string(text)]; !exists {
			parsed[string(text)] = parseStack(string(text))
		}
		p.byStackID[uint(mark)] = parsed[string(text)]
	}
	for _, m := range monitors {
		p.byPoolID[m.id] = p.groupStacks(m.takeSnapshot(0).Running)
	}
	p.endTime = time.Now()
	return p
}

// findStack returns nil if p is nil, or if t started after p.startTime: the
// goroutine may then have been running another task.
func (p *stackProfile) findStack(t hooks.TaskAge) []frame {
	if p == nil || t.Age < time.Since(p.startTime) {
		return nil
	}
	return p.byStackID[t.StackID]
}

// groupStacks groups running, which is oldest first, by name and stack.
func (p *stackProfile) groupStacks(running []hooks.TaskAge) *stacks {
	type groupKey struct {
		name  taskName
		stack *frame // tasks with equal stacks share the slice
	}
	result, indexes := &stacks{Time: p.startTime, Groups: []stackGroup{}, Omitted: len(running)}, map[groupKey]int{}
	for _, t := range running {
		stack := p.findStack(t)
		if len(stack) == 0 {
			continue
		}
		key := groupKey{taskName{t.Task.Label, t.Task.PC}, &stack[0]}
		if _, exists := indexes[key]; !exists {
			indexes[key] = len(result.Groups)
			result.Groups = append(result.Groups, stackGroup{Name: key.name.String(), Age: t.Age.Seconds(), Stack: stack})
		}
		group := &result.Groups[indexes[key]]
		group.Count++
		if t.Stuck {
			group.Stuck++
		}
	}
	slices.SortStableFunc(result.Groups, func(a, b stackGroup) int { return cmp.Or(b.Stuck-a.Stuck, b.Count-a.Count) })
	result.Groups = truncateSlice(result.Groups, maxListLength)
	for _, group := range result.Groups {
		result.Omitted -= group.Count
	}
	return result
}

// galleyPath is the module's path, with a trailing slash.
var galleyPath = path.Dir(reflect.TypeFor[hooks.Stall]().PkgPath()) + "/"

// parseStack reads the format of [hooks.Stall.Stack]. It omits the pool's
// frames below the task's function.
func parseStack(stack string) (frames []frame) {
	lines, length := strings.Split(stack, "\n"), 0
	for i := 0; i+1 < len(lines); i += 2 {
		function := strings.TrimSuffix(lines[i], "(...)")
		isGalley := slices.ContainsFunc([]string{"executor.", "executor/errgroup.", "executor/instrument.", "internal/"},
			func(prefix string) bool { return strings.HasPrefix(function, galleyPath+prefix) })
		frames = append(frames, frame{
			Function: strings.ReplaceAll(path.Base(function), "%2e", "."),
			Source:   path.Base(strings.TrimSpace(lines[i+1])),
			User:     !isGalley && !isStandardLibrary(function),
		})
		if !isGalley && function != "runtime.goexit" {
			length = len(frames)
		}
	}
	return frames[:length]
}

// getModulePaths returns those of the modules that the program is built from.
var getModulePaths = sync.OnceValue(func() (paths []string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			paths = append(paths, module.Path)
		}
	}
	return paths
})

// isStandardLibrary cannot rely on the import path alone, since a module's need not begin with a host name.
func isStandardLibrary(function string) bool {
	root, _, isNested := strings.Cut(function, "/")
	if isNested && strings.Contains(root, ".") {
		return false
	}
	return !slices.ContainsFunc(append([]string{"main"}, getModulePaths()...), func(module string) bool {
		return strings.HasPrefix(function, module+".") || strings.HasPrefix(function, module+"/")
	})
}

// findFirstUserFrame returns the innermost frame of user code or, if there is none, the outermost.
func findFirstUserFrame(stack []frame) frame {
	if index := slices.IndexFunc(stack, func(f frame) bool { return f.User }); index >= 0 {
		return stack[index]
	}
	return stack[len(stack)-1]
}
