package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/alitto/pond/v2"

	"github.com/galley/galley/executor"
)

// A keyedPool runs the tasks of each key one at a time, in order.
type keyedPool struct {
	submit func(key string) error
	close  func() error // waits for the tasks
}

func newKeysSection() section {
	sec := section{
		name: "keys", title: "In order for each key",
		description: "`Execute` with a request's context, with keys drawn at random. pond has a subpool of one worker for\n" +
			"each key, in a map.",
		ratios: []ratio{
			{label: "vs pond", subjects: []string{"Serial"}, baselines: []string{"pond"}, targets: append(newTargets(1, "pond's subpools", ""), minIdleRowTarget)},
		},
	}
	for _, keyCount := range []int{16, 1000, 50_000} {
		for _, config := range []poolConfig{{8, 1, executor.Unbounded}, {8, 4, executor.Unbounded}} {
			r := row{name: fmt.Sprintf("%d keys, %v", keyCount, config), minOperationCount: 2 * keyCount}
			for _, lib := range []struct {
				name string
				open func(poolConfig, func()) keyedPool
			}{
				{"Serial", openSerial},
				{"pond", openSubpools},
			} {
				r.implementations = append(r.implementations, implementation{name: lib.name, run: func(s *sample) {
					submitKeyedTasks(s, config, s.plan.limitSize(keyCount), lib.open(config, s.work))
				}})
			}
			sec.rows = append(sec.rows, repeatForEachBackground(r)...)
		}
	}
	return sec
}

func submitKeyedTasks(s *sample, config poolConfig, keyCount int, p keyedPool) {
	names := make([]string, keyCount)
	for i := range names {
		names[i] = "tenant-" + strconv.Itoa(i)
	}
	s.measure(func() {
		s.distributeOperations(config.producerCount, 256, func() func(int) {
			return func(n int) {
				for range n {
					s.check(p.submit(names[rand.IntN(keyCount)]))
				}
			}
		})
		s.check(p.close())
	})
}

func openSerial(config poolConfig, work func()) keyedPool {
	p := newGalley(config)
	ctx, cancel := context.WithCancel(context.Background())
	task := newWorkTask(work)
	return keyedPool{
		submit: func(key string) error { return p.Execute(ctx, task, executor.Serial(key)) },
		close:  func() error { defer cancel(); return p.Close() },
	}
}

func openSubpools(config poolConfig, work func()) keyedPool {
	var mu sync.Mutex
	var unfinished sync.WaitGroup // cheaper than stopping each subpool
	p, subpools := pond.NewPool(config.workerCount), map[string]pond.Pool{}
	task := func() { work(); unfinished.Done() }
	return keyedPool{
		submit: func(key string) error {
			mu.Lock()
			sub := subpools[key]
			if sub == nil {
				sub = p.NewSubpool(1)
				subpools[key] = sub
			}
			mu.Unlock()
			unfinished.Add(1)
			return sub.Go(task)
		},
		close: func() error {
			unfinished.Wait()
			p.StopAndWait()
			return nil
		},
	}
}

func newWaitingKeySection() section {
	withWaitingKey := library{"waiting key", func(config poolConfig) pool {
		config.workerCount++ // for the task that holds the key
		p, release := newGalley(config), make(chan struct{})
		for range 2 {
			if err := p.Execute(context.Background(), newWorkTask(func() { <-release }), executor.Serial("key")); err != nil {
				panic(err)
			}
		}
		adapted := adaptWithRequest(p)
		return pool{adapted.bind, func() error { close(release); return adapted.close() }}
	}}
	return section{
		name: "waitingkey", title: "Plain tasks beside a waiting key",
		description: "`Execute` with a request's context, with and without one task that waits for its key.",
		rows:        newThroughputRows("", nil, basicConfigs, withWaitingKey, newGalleyLibrary("no key")),
		ratios: []ratio{{label: "vs no key", subjects: []string{"waiting key"}, baselines: []string{"no key"}, targets: []target{
			{text: "within 10% of a pool with no key", minRatio: 0.9, isMean: true},
		}}},
	}
}
