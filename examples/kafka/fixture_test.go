package kafka

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/galley/galley/executor"
)

const (
	topicName = "orders"
	groupName = "billing"
)

// A fixture is a cluster with one topic of two partitions, and a producer. The tests
// use real time, since franz-go supports testing/synctest only under a build tag.
type fixture struct {
	*testing.T
	cluster  *kfake.Cluster
	network  kfake.VirtualNetwork
	producer *kgo.Client

	mu             sync.Mutex
	producedCounts map[string]int   // by key
	handledValues  map[string][]int // by key, in the order in which handlers succeeded
}

func newFixture(t *testing.T, producerOptions ...kgo.Opt) *fixture {
	f := &fixture{T: t, producedCounts: map[string]int{}, handledValues: map[string][]int{}}
	var err error
	f.cluster, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, topicName), kfake.ListenFn(f.network.Listen))
	f.requireNoError(err)
	t.Cleanup(f.cluster.Close)
	f.producer, err = kgo.NewClient(f.buildClientOptions(append(producerOptions, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)...)
	f.requireNoError(err)
	t.Cleanup(f.producer.Close)
	return f
}

func (f *fixture) buildClientOptions(opts ...kgo.Opt) []kgo.Opt {
	return append(opts, kgo.SeedBrokers(f.cluster.ListenAddrs()...), kgo.Dialer(f.network.DialContext))
}

// produceRecords appends a record for each key to a partition. The values of a key count from 0.
func (f *fixture) produceRecords(partitionIndex int32, keys ...string) {
	f.Helper()
	var records []*kgo.Record
	for _, key := range keys {
		value := strconv.Itoa(f.producedCounts[key])
		f.producedCounts[key]++
		records = append(records, &kgo.Record{Topic: topicName, Partition: partitionIndex, Key: []byte(key), Value: []byte(value)})
	}
	f.requireNoError(f.producer.ProduceSync(f.Context(), records...).FirstErr())
}

// A consumer is a member of the group that runs the recipe.
type consumer struct {
	pool *executor.Pool
	stop func() // returns when consumeTopic has returned
}

// startConsumer runs the recipe on a new pool, and records each success of handle.
func (f *fixture) startConsumer(commitInterval time.Duration, handle handler, poolOptions ...executor.Option) consumer {
	pool, err := executor.New("consumer", append([]executor.Option{executor.Fixed(4)}, poolOptions...)...)
	f.requireNoError(err)
	f.Cleanup(func() { f.requireNoError(pool.Close()) })
	ctx, cancel := context.WithCancel(f.Context())
	result := make(chan error, 1)
	go func() {
		result <- consumeTopic(ctx, pool, topicName, f.wrapHandler(handle), f.buildClientOptions(kgo.ConsumerGroup(groupName),
			kgo.AutoCommitInterval(commitInterval), kgo.HeartbeatInterval(50*time.Millisecond), kgo.FetchMaxWait(50*time.Millisecond))...)
	}()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			f.Errorf("consumeTopic returned %v, expected context.Canceled", err)
		}
	})
	f.Cleanup(stop)
	return consumer{pool, stop}
}

func (f *fixture) wrapHandler(handle handler) handler {
	return func(ctx context.Context, r *kgo.Record) error {
		value, err := strconv.Atoi(string(r.Value))
		if err = errors.Join(err, handle(ctx, r)); err != nil {
			return err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.handledValues[string(r.Key)] = append(f.handledValues[string(r.Key)], value)
		return nil
	}
}

func (f *fixture) getHandledValues(key string) []int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.handledValues[key])
}

// assertHandled checks that the first recordCount records of key, and no others, succeeded once each and in order.
func (f *fixture) assertHandled(key string, recordCount int) {
	f.Helper()
	expected := make([]int, recordCount)
	for i := range expected {
		expected[i] = i
	}
	if actual := f.getHandledValues(key); !slices.Equal(actual, expected) {
		f.Errorf("key %q: handled the values %v, expected %v", key, actual, expected)
	}
}

func (f *fixture) getCommittedOffset(partitionIndex int32) int64 {
	if group := f.cluster.GroupInfo(groupName); group != nil {
		return group.Commits[topicName][partitionIndex].Offset
	}
	return 0
}

func (f *fixture) assertCommittedOffset(partitionIndex int32, expected int64) {
	f.Helper()
	if actual := f.getCommittedOffset(partitionIndex); actual != expected {
		f.Errorf("partition %d: the committed offset is %d, expected %d", partitionIndex, actual, expected)
	}
}

func (f *fixture) waitForCommit(partitionIndex int32, offset int64) {
	f.Helper()
	f.waitUntil("a commit of offset "+strconv.FormatInt(offset, 10), func() bool { return f.getCommittedOffset(partitionIndex) == offset })
}

// waitUntil polls isMet. Its timeout only makes a hang fail the test.
func (f *fixture) waitUntil(description string, isMet func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !isMet(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("timed out waiting for %s", description)
		}
	}
}

// newLatch returns a function that blocks until release is called or the test ends.
func (f *fixture) newLatch() (wait, release func()) {
	ctx, cancel := context.WithCancel(f.Context())
	return func() { <-ctx.Done() }, cancel
}

func (f *fixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}
