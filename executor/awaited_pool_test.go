package executor_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
)

func TestSnapshot_NamesAwaitedPoolDuringTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pools []*executor.Pool
		for _, name := range []string{"api", "database"} {
			pool, err := executor.New(name, executor.Single())
			if err != nil {
				t.Fatal(err)
			}
			defer pool.Close()
			pools = append(pools, pool)
		}
		api, database := pools[0], pools[1]
		err := api.Execute(t.Context(), func(ctx context.Context) error {
			defer time.Sleep(time.Minute)
			future, err := executor.Submit(ctx, database, func(context.Context) (int, error) { time.Sleep(10 * time.Second); return 0, nil })
			if err == nil {
				_, err = future.Get(ctx)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		for _, expected := range []string{"database", ""} {
			synctest.Sleep(7 * time.Second)
			if actual := api.Snapshot(1).Running[0].AwaitedPool; actual != expected {
				t.Errorf("AwaitedPool = %q, expected %q", actual, expected)
			}
		}
	})
}
