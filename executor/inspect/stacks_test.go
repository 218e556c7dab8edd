package inspect

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/goroutine"
)

//go:noinline
func waitForReply(reply <-chan struct{}, _ string) { <-reply }

//go:noinline
func waitForLock(lock <-chan struct{}) { <-lock }

func summarizeGroups(s *stacks) []string {
	return mapSlice(s.Groups, func(g stackGroup) string {
		return fmt.Sprint(g.Count, " ", g.Name, " in ", findFirstUserFrame(g.Stack).Function)
	})
}

func TestStacks_GroupRunningTasksOnRequest(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.Fixed(8))
		s.submitBurst(1, func(ctx context.Context) error { waitForLock(ctx.Done()); return nil }, executor.Named("export"))
		s.submitBurst(3, func(ctx context.Context) error { waitForReply(ctx.Done(), "secret"); return nil }, executor.Named("query"))
		s.submitBurst(1, newSleepTask(time.Second)) // its worker is then idle
		time.Sleep(time.Minute)
		if fetchPoolReport(s.t, s.view).Stacks != nil || s.view.profiler.latest.Load() != nil {
			s.t.Error("a profile was taken, expected none without a request or a stuck task")
		}

		actual := fetchReport(s.t, s.view, "&stacks").Pools[0].Stacks
		expected := []string{"3 query in inspect.waitForReply", "1 export in inspect.waitForLock"}
		if !slices.Equal(summarizeGroups(actual), expected) || actual.Omitted != 0 {
			s.t.Errorf("stacks = %+v, expected %q", actual, expected)
		}
		body := sendGet(s.view, "/?format=json&stacks").Body.String()
		if strings.Contains(body, "secret") || strings.Contains(body, "0x") || strings.Contains(body, "/") {
			s.t.Errorf("the JSON has an argument or a directory: %s", body)
		}
	})
}

func TestStacks_RefreshForStuckTask(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool()
		reply := make(chan struct{})
		s.submitBurst(1, func(ctx context.Context) error { waitForReply(reply, ""); waitForLock(ctx.Done()); return nil })
		assertBlockedIn := func(expected string) {
			s.t.Helper()
			p := fetchPoolReport(s.t, s.view)
			if actual := findFirstUserFrame(p.Running[0].Stack).Function; actual != expected || !strings.Contains(p.Findings[0].Text, expected) {
				s.t.Errorf("the task is in %s and the finding is %q, expected %s", actual, p.Findings[0].Text, expected)
			}
		}
		time.Sleep(10 * time.Minute)
		assertBlockedIn("inspect.waitForReply")
		close(reply)
		time.Sleep(maxStuckProfileAge + ms)
		assertBlockedIn("inspect.waitForLock")
	})
}

func TestStacks_OmitTaskThatStartedAfterProfile(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.Single(), executor.WithStuckAfter(time.Second))
		s.submitBurst(1, newSleepTask(3*time.Second))
		s.submitBurst(1, waitForCancel)
		time.Sleep(2 * time.Second)
		fetchPoolReport(s.t, s.view)
		time.Sleep(3 * time.Second) // the same worker has another stuck task, and the profile is still cached
		if task := fetchPoolReport(s.t, s.view).Running[0]; !task.Stuck || task.Stack != nil {
			s.t.Errorf("running = %+v, expected a stuck task with no stack", task)
		}
	})
}

func TestStacks_OneProfileServesAllPoolsAndRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		for i := range 12 {
			executeNamed(t, newPool(t, v, fmt.Sprint(i)), fmt.Sprint("task ", i), waitForCancel)
		}
		time.Sleep(time.Minute)

		var profileTimes sync.Map
		for range 35 { // 12 clients each send 10 requests a second for 3.5 seconds
			var requests sync.WaitGroup
			for i := range 12 {
				requests.Go(func() {
					actual := v.buildReport(reportQuery{poolKey{name: fmt.Sprint(i)}, true, true}).Pools[0].Stacks
					profileTimes.Store(actual.Time, true)
					if expected := fmt.Sprint("1 task ", i, " in inspect.waitForCancel"); !slices.Equal(summarizeGroups(actual), []string{expected}) {
						t.Errorf("stacks = %+v, expected %s", actual, expected)
					}
				})
			}
			requests.Wait()
			time.Sleep(100 * ms)
		}
		profileCount := 0
		for range profileTimes.Range {
			profileCount++
		}
		if profileCount != 4 {
			t.Errorf("%d profiles were taken, expected 4", profileCount)
		}
	})
}

// It runs in real time, since a goroutine that waits for a mutex stops a synctest bubble's clock.
func TestStacks_SlowProfileDoesNotBlockReport(t *testing.T) {
	v := New()
	started := make(chan struct{})
	executeNamed(t, newPool(t, v, "pool"), "export", func(ctx context.Context) error { close(started); return waitForCancel(ctx) })
	<-started
	goroutine.Stacks(func() []goroutine.Mark { // no other profile can begin until this returns
		if p := fetchReport(t, v, "&stacks").Pools[0]; p.Stacks != nil || p.Gauges.Running != 1 {
			t.Errorf("the report is %+v, expected one running task and no stacks", p)
		}
		return nil
	})
	for deadline := time.Now().Add(time.Minute); fetchReport(t, v, "&stacks").Pools[0].Stacks == nil; {
		if time.Now().After(deadline) {
			t.Fatal("no stacks after a minute")
		}
	}
}

func TestParseStack_FindsFirstUserFrame(t *testing.T) {
	for expected, functions := range map[string][]string{
		"store.(*DB).Load": {"runtime.gopark", "database/sql.(*DB).conn", "example.com/shop/store.(*DB).Load", "main.serve"},
		"main.serve":       {"runtime.gopark", galleyPath + "executor.(*Future[...]).Get", "main.serve"},
		"mail.v2.Send":     {"runtime.gopark", "example.com/mail%2ev2.Send", "main.serve"},
	} {
		var stack string
		for _, function := range append(functions, galleyPath+"internal/pool.(*execution).Call", "runtime.goexit") {
			stack += function + "(...)\n\t/src/file.go:1\n"
		}
		if frames := parseStack(stack); len(frames) != len(functions) || findFirstUserFrame(frames).Function != expected {
			t.Errorf("frames = %+v, expected %d with %s as the first user frame", frames, len(functions), expected)
		}
	}
}

// Only a real build has the module information that distinguishes shop/store from the standard library.
func TestStacks_FindBlockedLineInModuleWithoutDot(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a program")
	}
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	directory := t.TempDir()
	if err := os.CopyFS(directory, os.DirFS("testdata/shop")); err != nil {
		t.Fatal(err)
	}
	var output []byte
	for _, args := range [][]string{{"mod", "init", "shop"}, {"work", "init", ".", root}, {"run", "."}} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = directory, append(os.Environ(), "GOWORK=auto")
		output, err = cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, output)
		}
	}
	if expected := "is in store.Load at store.go:8."; !strings.Contains(string(output), expected) {
		t.Errorf("the report is %s, expected it to contain %q", output, expected)
	}
}
