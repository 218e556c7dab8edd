package limiters

import (
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
)

// A raised rate cancels the Wait, and package rate then returns tokens to the bucket.
func TestPaced_RepeatedChangesDoNotExceedRate(t *testing.T) {
	for _, burst := range []int{1, 10} {
		t.Run(fmt.Sprint("burst ", burst), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const cycleCount, lowRate, highRate = 100, 0.01, 2
				limiter := rate.NewLimiter(lowRate, burst)
				starts := startPacedTasks(t, limiter, 2000)
				for range cycleCount {
					time.Sleep(5100 * time.Millisecond)
					limiter.SetLimit(highRate)
					time.Sleep(5 * time.Second)
					limiter.SetLimit(lowRate)
				}
				tokenCount := burst + int(math.Floor(cycleCount*(5.1*lowRate+5*highRate)))
				starts.checkCount(t, "after the changes", tokenCount*8/10, tokenCount+1)
			})
		})
	}
}

func TestPaced_RaisedRateAppliesToEveryPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := rate.NewLimiter(0, 1)
		first := startPacedTasks(t, limiter, 10_000)
		time.Sleep(300 * time.Millisecond) // so that the pools poll at different times
		second := startPacedTasks(t, limiter, 10)
		time.Sleep(time.Minute)

		limiter.SetLimit(100)
		time.Sleep(time.Minute)
		first.checkCount(t, "the first pool", 5800, 6000)
		second.checkCount(t, "the second pool", 10, 10)
	})
}
