package main

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/galley/galley/examples/fleet/internal/broker"
	"github.com/galley/galley/internal/require"
)

// brokerEnv holds "PORT DIR", and makes the test binary a NATS server.
const brokerEnv = "GALLEY_FLEET_BROKER"

func TestMain(m *testing.M) {
	if os.Getenv(workerEnv) != "" {
		main()
		return
	}
	if url, stream, ok := strings.Cut(os.Getenv(crashingWorkerEnv), " "); ok {
		runCrashingWorker(url, stream)
		return
	}
	if args := strings.SplitN(os.Getenv(nodeEnv), " ", 3); len(args) == 3 {
		runNode(args[0], args[1], args[2])
		return
	}
	if port, dir, ok := strings.Cut(os.Getenv(brokerEnv), " "); ok {
		n, _ := strconv.Atoi(port)
		url, stop, err := broker.Start(dir, n)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(url)
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
		return
	}
	os.Exit(runTests(m))
}

// sharedBrokerURL is the server of the tests that do not stop theirs. Each fleet has its own stream.
var sharedBrokerURL string

func runTests(m *testing.M) int {
	// The jobs sleep and use little CPU, so by default more than GOMAXPROCS tests run in parallel.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	dir := must(os.MkdirTemp("", "galley-fleet-test-"))
	defer os.RemoveAll(dir)
	url, stop, err := broker.Start(dir, broker.AnyPort)
	if err != nil {
		log.Print(err)
		return 1
	}
	defer stop()
	sharedBrokerURL = url
	return m.Run()
}

func skipIfShortElseParallel(t *testing.T) {
	if testing.Short() {
		t.Skip("starts real processes")
	}
	t.Parallel()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// waitUntil is require.WaitUntil with a timeout for each call of cond.
func waitUntil(t *testing.T, description string, cond func(context.Context) bool) {
	t.Helper()
	require.WaitUntil(t, description, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return cond(ctx)
	})
}

func spawnBroker(t *testing.T, dir, port string) (*process, *url.URL) {
	t.Helper()
	return spawnServer(t, brokerEnv+"="+port+" "+dir)
}

// spawnServer starts a process that prints its URL.
func spawnServer(t *testing.T, env string) (*process, *url.URL) {
	t.Helper()
	line := make(chan string, 1)
	p, err := spawnProcess(env, func(out io.Reader) error {
		s, err := bufio.NewReader(out).ReadString('\n')
		line <- strings.TrimSpace(s)
		return err
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.kill() })
	u, err := url.ParseRequestURI(<-line)
	require.NoError(t, err)
	return p, u
}

var anyPort = strconv.Itoa(broker.AnyPort)

// startFleet starts workers and then publishes jobs, on the shared broker unless config.URL is set.
func startFleet(t *testing.T, config settings, ackWait time.Duration, jobCount, workerCount int) *fleet {
	t.Helper()
	config.URL = cmp.Or(config.URL, sharedBrokerURL)
	f, err := newFleet(t.Context(), config, ackWait)
	require.NoError(t, err)
	t.Cleanup(f.close)
	require.NoError(t, f.startWorkers(t.Context(), workerCount))
	require.NoError(t, f.publishJobs(t.Context(), jobCount))
	return f
}

// waitUntilBusy waits until the first worker has just started a job.
func waitUntilBusy(t *testing.T, f *fleet) {
	t.Helper()
	require.NoError(t, f.waitUntil(t.Context(), func() bool {
		f.log.mu.Lock()
		defer f.log.mu.Unlock()
		return slices.ContainsFunc(f.log.records[0], func(r record) bool {
			return r.Event == eventStarted && time.Since(r.Time) < f.settings.JobDuration/3
		})
	}))
}

// drainAndAssertComplete checks that every job and follow-up was done, in its publisher's trace.
func drainAndAssertComplete(t *testing.T, f *fleet, jobCount int) jobCounts {
	t.Helper()
	actual, err := f.drainAndCount(t.Context())
	require.NoError(t, err)
	t.Logf("%v; %d follow-ups; %d in a wrong trace; by worker %v", actual, actual.followUpCount, actual.wrongTraceCount, actual.finishedByWorker)
	if actual.publishedCount != jobCount || actual.completedCount != jobCount || actual.followUpCount != jobCount/50 || actual.wrongTraceCount != 0 || actual.deadLetterCount != 0 {
		t.Errorf("expected %d jobs and %d follow-ups, all done in their traces; got %#v", jobCount, jobCount/50, actual)
	}
	return actual
}

// With slowJobSettings, a signal almost certainly arrives while some jobs are running.
var slowJobSettings = settings{WorkerCount: 25, QueueSize: 4, JobDuration: 600 * time.Millisecond, GracePeriod: time.Minute}

func TestWorker_SIGKILLLosesNoJob(t *testing.T) {
	skipIfShortElseParallel(t)
	f := startFleet(t, slowJobSettings, time.Second, 200, 3)
	waitUntilBusy(t, f)
	require.NoError(t, f.workers[0].kill())
	if actual := drainAndAssertComplete(t, f, 200); actual.repeatedCount == 0 {
		t.Error("no job ran twice, so the kill interrupted nothing")
	}
}

// With an AckWait of an hour, only what the worker itself acknowledges or
// negatively acknowledges can complete the run.
func TestWorker_SIGTERMLosesNoJob(t *testing.T) {
	skipIfShortElseParallel(t)
	for name, gracePeriod := range map[string]time.Duration{"drained": time.Minute, "timed out": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := slowJobSettings
			config.GracePeriod = gracePeriod
			f := startFleet(t, config, time.Hour, 200, 3)
			waitUntilBusy(t, f)
			require.NoError(t, f.workers[0].Signal(syscall.SIGTERM))
			<-f.workers[0].exited
			if actual := drainAndAssertComplete(t, f, 200); (actual.repeatedCount > 0) != (gracePeriod == 0) {
				t.Errorf("%d jobs ran twice with a grace period of %v", actual.repeatedCount, gracePeriod)
			}
		})
	}
}

func TestBroker_RestartLosesNoJob(t *testing.T) {
	skipIfShortElseParallel(t)
	dir := t.TempDir()
	first, u := spawnBroker(t, dir, anyPort)
	f := startFleet(t, settings{URL: u.String(), WorkerCount: 8, QueueSize: 4, JobDuration: 100 * time.Millisecond, GracePeriod: time.Minute}, time.Second, 500, 0)
	require.NoError(t, f.startWorkers(t.Context(), 3))
	require.NoError(t, f.waitUntilFinished(t.Context(), 100))
	require.NoError(t, first.kill())
	time.Sleep(3 * f.settings.JobDuration) // so that tasks end during the outage
	if finishedCount := f.log.countFinished(); finishedCount >= 500 {
		t.Fatalf("%d jobs were done before the restart, so the restart is not tested", finishedCount)
	}
	spawnBroker(t, dir, u.Port())
	drainAndAssertComplete(t, f, 500)
	f.close() // while there is a broker to delete the stream from
}

// The two fleets run at the same time, so that a busy machine slows both.
// The last quarter of the jobs, when some workers are idle, is not timed.
func TestFleet_ThroughputScalesWithProcesses(t *testing.T) {
	skipIfShortElseParallel(t)
	const roundCount = 16
	config := settings{WorkerCount: 8, QueueSize: 2, JobDuration: 250 * time.Millisecond, GracePeriod: time.Minute}
	fleets := []*fleet{startFleet(t, config, time.Minute, 0, 1), startFleet(t, config, time.Minute, 0, 3)}
	for _, f := range fleets {
		require.NoError(t, f.publishJobs(t.Context(), roundCount*config.WorkerCount*len(f.workers)))
	}
	var rates []float64
	for _, f := range fleets {
		actual := drainAndAssertComplete(t, f, roundCount*config.WorkerCount*len(f.workers))
		var startTimes, endTimes []time.Time
		for _, records := range f.log.records {
			for _, r := range records {
				switch r.Event {
				case eventStarted:
					startTimes = append(startTimes, r.Time)
				case eventFinished:
					endTimes = append(endTimes, r.Time)
				}
			}
		}
		slices.SortFunc(endTimes, time.Time.Compare)
		timedCount := actual.completedCount * 3 / 4
		rates = append(rates, float64(timedCount)/endTimes[timedCount-1].Sub(slices.MinFunc(startTimes, time.Time.Compare)).Seconds())
	}
	t.Logf("%.1f jobs a second with one process, %.1f with three: %.2fx", rates[0], rates[1], rates[1]/rates[0])
	if rates[1] < 2.5*rates[0] {
		t.Errorf("three processes are %.2fx as fast as one, expected at least 2.5x", rates[1]/rates[0])
	}
}

func TestDemo_PrintsJobCounts(t *testing.T) {
	skipIfShortElseParallel(t)
	var out strings.Builder
	require.NoError(t, runDemo(t.Context(), &out, "", 500))
	expected := regexp.MustCompile(`(?s)SIGKILL.*\n1 terminated.*\n10 of 10 follow-ups done; 0 tasks.*\n500 published, 500 done, 0 lost, \d+ ran twice\n$`)
	if !expected.MatchString(out.String()) {
		t.Errorf("the output does not match %s:\n%s", expected, &out)
	}
}

func TestDemo_DeletesItsStreamsFromExternalServer(t *testing.T) {
	skipIfShortElseParallel(t)
	_, u := spawnBroker(t, t.TempDir(), anyPort)
	require.NoError(t, runDemo(t.Context(), io.Discard, u.String(), 1))
	q, err := dialQueue(u.String(), "")
	require.NoError(t, err)
	defer q.js.Conn().Close()
	account, err := q.js.AccountInfo(t.Context())
	require.NoError(t, err)
	if account.Streams != 0 || account.API.Total == 0 {
		t.Errorf("%d streams remain after %d requests", account.Streams, account.API.Total)
	}
}

func TestDemo_RejectsZeroJobs(t *testing.T) {
	if err := runDemo(t.Context(), io.Discard, "", 0); err == nil || !strings.Contains(err.Error(), "-jobs") {
		t.Errorf("runDemo returned %v, expected an error that names -jobs", err)
	}
}

func TestJobLog_CountsLostRepeatedAndMistracedJobs(t *testing.T) {
	l := jobLog{traces: map[int]string{1: "a", 2: "b", 3: "c", 50: "d"}, records: map[int][]record{
		0: {{Event: eventStarted, Job: 1, Trace: "a"}, {Event: eventStarted, Job: 2, Trace: "b"}},
		1: {
			{Event: eventStarted, Job: 1, Trace: "a"}, {Event: eventFinished, Job: 1, Trace: "a"},
			{Event: eventStarted, Job: 50, Trace: "other"}, {Event: eventFinished, Job: 50, Trace: "other"},
		},
	}}
	actual := l.countJobs()
	if actual.String() != "4 published, 2 done, 2 lost, 1 ran twice" || actual.wrongTraceCount != 1 || actual.expectedFollowUpCount != 1 || actual.followUpCount != 0 {
		t.Errorf("countJobs = %#v, expected 2 of 4 jobs lost, 1 duplicate, 1 wrong trace and 1 missing follow-up", actual)
	}
}
