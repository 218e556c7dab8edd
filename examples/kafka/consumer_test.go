package kafka

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kotel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
)

type handler func(context.Context, *kgo.Record) error

func consumeTopic(ctx context.Context, pool *executor.Pool, topic string, handle handler, opts ...kgo.Opt) error {
	partitions := map[int32]*partition{}
	resetPartitions := func(_ context.Context, client *kgo.Client, assigned map[string][]int32) {
		for _, index := range assigned[topic] {
			partitions[index] = &partition{client: client}
		}
	}
	drainAndCommit := func(ctx context.Context, client *kgo.Client, _ map[string][]int32) {
		if err := errors.Join(pool.Wait(ctx), client.CommitMarkedOffsets(ctx)); err != nil {
			slog.Error("offsets not committed", "error", err)
		}
	}
	client, err := kgo.NewClient(append(opts, kgo.ConsumeTopics(topic), kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(resetPartitions), kgo.OnPartitionsRevoked(drainAndCommit))...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance() // which revokes the partitions
	for ; ctx.Err() == nil; client.AllowRebalance() {
		capacity, err := pool.WaitRoom(ctx)
		if err != nil {
			return err
		}
		fetches := client.PollRecords(ctx, capacity)
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			slog.Error("fetch failed", "error", err)
		}
		for record := range fetches.RecordsAll() {
			if err := partitions[record.Partition].submitRecord(ctx, pool, record, handle); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

type partition struct {
	client     *kgo.Client
	haltedKeys sync.Map // from a key to the offset of its failed record
	mu         sync.Mutex
	offsets    []kgo.EpochOffset // of each unfinished record, and then of the next record to fetch
}

func (p *partition) submitRecord(ctx context.Context, pool *executor.Pool, r *kgo.Record, handle handler) error {
	key, offset := string(r.Key), kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset}
	p.mu.Lock()
	p.offsets = append(p.offsets[:max(0, len(p.offsets)-1)], offset, kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1})
	p.mu.Unlock()
	onComplete := executor.OnComplete(func(ctx context.Context, err error) {
		if haltedAt, isHalted := p.haltedKeys.Load(key); err != nil && (!isHalted || r.Offset < haltedAt.(int64)) {
			p.haltedKeys.Store(key, r.Offset)
			slog.ErrorContext(ctx, "key halted", "key", key, "offset", r.Offset, "error", err)
			return // the record stays unfinished, so no commit passes it
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.offsets = slices.DeleteFunc(p.offsets, func(o kgo.EpochOffset) bool { return o == offset })
		p.client.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{r.Topic: {r.Partition: p.offsets[0]}})
	})
	ctx = propagation.TraceContext{}.Extract(ctx, kotel.NewRecordCarrier(r))
	return pool.Execute(otelx.ContextWithSpanOptions(ctx, trace.WithSpanKind(trace.SpanKindConsumer)), func(ctx context.Context) error {
		if _, isHalted := p.haltedKeys.Load(key); isHalted {
			return executor.Permanent(errors.New("key is halted"))
		}
		return handle(ctx, r)
	}, executor.Named("process "+r.Topic), executor.Serial(key), executor.Retry(executor.Backoff{Attempts: 3, First: 100 * time.Millisecond}), onComplete)
}
