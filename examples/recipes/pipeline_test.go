package recipes

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

type pipeline struct {
	resizers, uploaders *executor.Pool
	upload              func(ctx context.Context, thumbnail string) error
}

func (p *pipeline) submitPhoto(ctx context.Context, photo string) error {
	return p.resizers.Execute(ctx, func(ctx context.Context) error {
		thumbnail := resizePhoto(photo)
		return p.uploaders.Execute(ctx, func(ctx context.Context) error {
			return p.upload(ctx, thumbnail)
		})
	}, executor.Timeout(time.Minute))
}

func (p *pipeline) shutdown(ctx context.Context) error {
	return errors.Join(p.resizers.Shutdown(ctx), p.uploaders.Shutdown(ctx))
}

func resizePhoto(photo string) string { return "small " + photo }

// runPipeline sends three photos to one uploader with no queue, and shuts down immediately.
func runPipeline(t *testing.T, uploadTime time.Duration) (uploaded []string, lost []error) {
	synctest.Test(t, func(t *testing.T) {
		p := &pipeline{
			resizers: newPool(t, executor.Single(), executor.WithHooks(hooks.Hooks{
				Lost: func(_ context.Context, _ hooks.TaskInfo, f hooks.Failure) { lost = append(lost, f.Err) },
			})),
			uploaders: newPool(t, executor.Cached(1)),
			upload: func(ctx context.Context, thumbnail string) error {
				time.Sleep(uploadTime)
				uploaded = append(uploaded, thumbnail)
				return ctx.Err()
			},
		}
		for _, photo := range []string{"a", "b", "c"} {
			require.NoError(t, p.submitPhoto(t.Context(), photo))
		}
		require.NoError(t, p.shutdown(t.Context()))
		if n := p.uploaders.Stats().Failed; n > 0 {
			t.Errorf("%d uploads were canceled by the previous stage", n)
		}
	})
	return uploaded, lost
}

func TestPipeline_DrainsInOrder(t *testing.T) {
	uploaded, lost := runPipeline(t, 59*time.Second)
	if !slices.Equal(uploaded, []string{"small a", "small b", "small c"}) || len(lost) > 0 {
		t.Errorf("uploaded %q, lost %v", uploaded, lost)
	}
}

func TestPipeline_TimeoutBoundsTheWaitForTheNextStage(t *testing.T) {
	uploaded, lost := runPipeline(t, 61*time.Second)
	if !slices.Equal(uploaded, []string{"small a", "small c"}) || len(lost) != 1 || !errors.Is(lost[0], executor.ErrFull) {
		t.Errorf("uploaded %q, lost %v", uploaded, lost)
	}
}
