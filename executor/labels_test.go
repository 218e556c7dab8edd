package executor_test

import (
	"context"
	"fmt"
	"regexp"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

// getLabelsOfFunction returns the pprof labels of the goroutine that is in the named function.
func getLabelsOfFunction(function string) string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	for entry := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(entry, function) {
			_, labels, _ := strings.Cut(entry, "# labels: ")
			labels, _, _ = strings.Cut(labels, "\n")
			return labels
		}
	}
	return "not in the profile"
}

func getCurrentLabels() string { return getLabelsOfFunction("executor_test.getLabelsOfFunction") }

func TestProfileLabels_AreThoseOfSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		newUserContext := func(user string) context.Context { return pprof.WithLabels(bg, pprof.Labels("user", user)) }
		var seen syncSlice[string]
		task := func(ctx context.Context) (int, error) {
			seen.add(getCurrentLabels())
			pprof.Do(ctx, pprof.Labels("step", "x"), func(context.Context) {}) // restores the labels of ctx
			return 0, nil
		}
		var release func()
		pprof.Do(bg, pprof.Labels("started", "the worker"), func(context.Context) { release = occupyWorkers(t, p, 1) })
		require.NoError(t, p.Execute(newUserContext("ann"), toTask(task)))
		require.NoError(t, p.Go(func() { seen.add(getCurrentLabels()) }))
		_, err := executor.Submit(newUserContext("bob"), p, func(ctx context.Context) (int, error) {
			_, _ = executor.Invoke(bg, p, task) // inline, in this task's slot
			return task(ctx)
		})
		require.NoError(t, err)
		require.NoError(t, p.Execute(bg, toTask(task)))
		require.NoError(t, p.Execute(newUserContext("cy"), toTask(task)))
		release()
		checkSlice(t, "labels", seen.snapshot(), `{"user":"ann"}`, "", "", `{"user":"bob"}`, "", `{"user":"cy"}`)
		checkEqual(t, "labels of the idle worker", getLabelsOfFunction("pool.(*worker).parkLocked"), "")
	})
}

func TestCallerRuns_PreservesCallerProfileLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.CallerRuns)...)
		occupyWorkers(t, p, 1)
		pprof.Do(bg, pprof.Labels("user", "ann"), func(context.Context) {
			require.NoError(t, p.Go(noop))
			checkEqual(t, "labels", getCurrentLabels(), `{"user":"ann"}`)
		})
	})
}

func TestStacks_OmitProfileLabels(t *testing.T) {
	t.Setenv("GODEBUG", "tracebacklabels=1")
	const address = "ann@example.com"
	ctx := pprof.WithLabels(bg, pprof.Labels("note", "]:\n} @ 0x1", "user", address))
	log := logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		p := newPoolWithDefaultLog(t, executor.WithStuckAfter(time.Second), executor.WithHooks(hooks.Hooks{
			AfterExecute: func(context.Context, hooks.TaskInfo, hooks.Result) { panic("in a hook") },
		}))
		future, err := executor.Submit(ctx, p, func(ctx context.Context) (int, error) {
			checkContains(t, "the runtime's stack", string(debug.Stack()), address)
			time.Sleep(time.Minute)
			return panicJob(ctx)
		})
		require.NoError(t, err)
		synctest.Sleep(time.Hour)
		_, stack := requirePanicError(t, requireResolved(t, future))
		if !regexp.MustCompile(`^goroutine \d+ \[running[^\]]*\]:\nruntime/debug.Stack\(`).MatchString(stack) {
			t.Errorf("Stack does not begin with a header that has no labels:\n%s", stack)
		}
	})
	for _, message := range []string{"task stuck", "hook panicked", "task panic not read yet"} {
		line := fmt.Sprint(log.RequireLine(t, message, nil))
		checkContains(t, message, line, "labels_test.go")
		if strings.Contains(line, address) {
			t.Errorf("the line contains the label value %q: %s", address, line)
		}
	}
}
