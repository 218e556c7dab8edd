package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// nodeEnv holds "NAME PORT DIR", and makes the test binary a node of a cluster.
// The node named "seed" listens for the others on PORT.
const nodeEnv = "GALLEY_FLEET_NODE"

func runNode(name, port, dir string) {
	cluster := server.ClusterOpts{Name: "fleet", Host: "127.0.0.1", Port: server.RANDOM_PORT}
	if name == "seed" {
		cluster.Port = must(strconv.Atoi(port))
	}
	s := must(server.NewServer(&server.Options{
		ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true,
		Cluster: cluster, Routes: server.RoutesFromStr("nats://127.0.0.1:" + port),
	}))
	s.Start()
	if !s.ReadyForConnections(20 * time.Second) {
		log.Fatalf("node %s did not start", name)
	}
	fmt.Println(s.ClientURL())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// spawnCluster returns three nodes by name, and their URLs.
func spawnCluster(t *testing.T) (map[string]*process, string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	port := listener.Addr().(*net.TCPAddr).Port
	require.NoError(t, listener.Close())
	nodes, urls := map[string]*process{}, []string{}
	for _, name := range []string{"seed", "second", "third"} {
		p, u := spawnServer(t, fmt.Sprintf("%s=%s %d %s", nodeEnv, name, port, t.TempDir()))
		nodes[name], urls = p, append(urls, u.String())
	}
	return nodes, strings.Join(urls, ",")
}

// With an AckWait of an hour, only retried replies can acknowledge the jobs.
func TestCluster_RepliesAreRetriedAfterLeaderIsKilled(t *testing.T) {
	skipIfShortElseParallel(t)
	const jobCount = 20
	nodes, urls := spawnCluster(t)
	q := must(dialQueue(urls, "JOBS"))
	defer q.js.Conn().Close()
	var consumer jetstream.Consumer
	var ledger jetstream.KeyValue
	waitUntil(t, "the cluster to form", func(ctx context.Context) bool {
		_, err := q.js.CreateStream(ctx, jetstream.StreamConfig{Name: q.name, Subjects: []string{q.name + ".>"}, Replicas: 3})
		if err == nil {
			ledger, err = q.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: q.name, Replicas: 3})
		}
		if err == nil {
			consumer, err = q.js.CreateConsumer(ctx, q.name, jetstream.ConsumerConfig{
				Durable: consumerName, FilterSubject: q.formatSubject("*"), AckWait: time.Hour,
			})
		}
		return err == nil
	})
	for job := range jobCount {
		waitUntil(t, "a publish", func(ctx context.Context) bool { return q.publish(ctx, "job", strconv.Itoa(job)) == nil })
	}

	// Job 0 fails once and job 1 permanently, so that each kind of reply is pending.
	var runCounts [jobCount]atomic.Int32
	var startedCount, reportedCount atomic.Int32
	killed, result := make(chan struct{}), make(chan error, 1)
	pool := must(executor.New("jobs", executor.WithWorkers(jobCount, jobCount), executor.WithQueue(4, executor.Block)))
	defer pool.ShutdownNow()
	go func() {
		result <- join.Run(t.Context(), join.Config{
			JetStream: q.js, Consumer: consumer, Ledger: ledger, Pool: pool,
			Handle: func(_ context.Context, msg join.Message) error {
				job := must(strconv.Atoi(string(msg.Data())))
				runNumber := runCounts[job].Add(1)
				startedCount.Add(1)
				<-killed
				switch {
				case job == 0 && runNumber == 1:
					return io.ErrUnexpectedEOF
				case job == 1:
					return join.ErrPermanent
				}
				return nil
			},
			GiveUp:  func(context.Context, join.Message, error) error { reportedCount.Add(1); return nil },
			Backoff: 10 * time.Millisecond,
			Logger:  slog.New(slog.DiscardHandler),
		})
	}()
	var leader *process
	waitUntil(t, "every job to start", func(ctx context.Context) bool {
		if info, err := consumer.Info(ctx); err == nil {
			leader = nodes[info.Cluster.Leader]
		}
		return leader != nil && startedCount.Load() == jobCount
	})
	require.NoError(t, leader.kill())
	close(killed)

	waitUntil(t, "every job to be acknowledged", func(ctx context.Context) bool {
		info, err := consumer.Info(ctx)
		return err == nil && info.AckFloor.Stream == jobCount && info.NumAckPending == 0
	})
	require.NoError(t, pool.Close())
	require.NoError(t, <-result)
	if startedCount.Load() != jobCount+1 || runCounts[0].Load() != 2 || reportedCount.Load() != 1 {
		t.Errorf("%d runs of %d jobs, %d of them job 0's; %d reported", startedCount.Load(), jobCount, runCounts[0].Load(), reportedCount.Load())
	}
}
