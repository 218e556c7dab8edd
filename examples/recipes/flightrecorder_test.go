package recipes

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/trace"
	"sync"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func saveRecordingWhenStuck(recorder *trace.FlightRecorder, path string) hooks.Hooks {
	saveRecording := sync.OnceFunc(func() {
		var recording bytes.Buffer
		_, err := recorder.WriteTo(&recording)
		if err == nil {
			err = os.WriteFile(path, recording.Bytes(), 0o600)
		}
		if err != nil {
			slog.Error("flight recording not saved", "path", path, "error", err)
		}
	})
	return hooks.Hooks{Stuck: func(context.Context, hooks.TaskInfo, hooks.Stall) { saveRecording() }}
}

// The flight recorder is global runtime state, so this test is not in a synctest bubble.
func TestSaveRecordingWhenStuck_WritesAnExecutionTrace(t *testing.T) {
	recorder := trace.NewFlightRecorder(trace.FlightRecorderConfig{MinAge: time.Minute})
	require.NoError(t, recorder.Start())
	defer recorder.Stop()
	path, isSaved := filepath.Join(t.TempDir(), "stuck.trace"), make(chan struct{})
	pool := executortest.NewPool(t, executor.WithStuckAfter(time.Millisecond), executor.WithHooks(
		saveRecordingWhenStuck(recorder, path),
		hooks.Hooks{Stuck: func(context.Context, hooks.TaskInfo, hooks.Stall) { close(isSaved) }, LogsFailures: true},
	))
	require.NoError(t, pool.Execute(t.Context(), func(ctx context.Context) error {
		trace.Log(ctx, "test", "before the task blocks")
		<-isSaved
		return nil
	}))
	require.NoError(t, pool.Close())

	recording, err := os.ReadFile(path)
	require.NoError(t, err)
	if !bytes.HasPrefix(recording, []byte("go 1.")) || !bytes.Contains(recording, []byte("before the task blocks")) {
		t.Errorf("the file's %d bytes are not an execution trace that has the task's event", len(recording))
	}
}
