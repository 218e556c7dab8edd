package executor_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strconv"

	"github.com/galley/galley/executor"
)

func ExampleInvokeAll() {
	ctx := context.Background()
	pool, err := executor.New("parse")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	var parsers []func(context.Context) (int, error)
	for _, text := range []string{"1", "two", "3"} {
		parsers = append(parsers, func(context.Context) (int, error) { return strconv.Atoi(text) })
	}
	results, err := executor.InvokeAll(ctx, pool, parsers)
	for _, r := range results {
		fmt.Println(r.Value, r.Err == nil)
	}
	fmt.Println(err)
	// Output:
	// 1 true
	// 0 false
	// 3 true
	// strconv.Atoi: parsing "two": invalid syntax
}

func ExampleInvokeAny() {
	ctx := context.Background()
	pool, err := executor.New("lookup", executor.Fixed(2))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	queryPrimary := func(ctx context.Context) (string, error) {
		<-ctx.Done() // simulates a server that hangs
		return "", ctx.Err()
	}
	queryReplica := func(context.Context) (string, error) { return "from the replica", nil }

	response, err := executor.InvokeAny(ctx, pool, []func(context.Context) (string, error){queryPrimary, queryReplica})
	fmt.Println(response, err)
	// Output: from the replica <nil>
}

func ExampleGroup() {
	ctx := context.Background()
	pool, err := executor.New("upload")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	files := []string{"a.png", "b.tmp", "c.png"}
	upload := func(_ context.Context, file string) error {
		if file == "b.tmp" {
			return fmt.Errorf("%s is not an image", file)
		}
		return nil
	}

	group := executor.NewGroup(ctx, pool)
	for _, file := range files {
		group.Go(func(ctx context.Context) error { return upload(ctx, file) })
	}
	err = group.Wait()
	fmt.Println(err)
	// Output: b.tmp is not an image
}

func ExampleCompletion() {
	ctx := context.Background()
	pool, err := executor.New("render", executor.Fixed(2))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	thumbnailPrinted := make(chan struct{})
	renderers := []func(context.Context) (string, error){
		func(context.Context) (string, error) {
			<-thumbnailPrinted
			return "poster", nil
		},
		func(context.Context) (string, error) { return "thumbnail", nil },
	}
	printResult := func(image string, err error) {
		fmt.Println(image, err)
		if image == "thumbnail" {
			close(thumbnailPrinted)
		}
	}

	completion := executor.NewCompletion[string](ctx, pool)
	for _, render := range renderers {
		if _, err := completion.Submit(render); err != nil {
			log.Fatal(err)
		}
	}
	for future := range completion.All() {
		printResult(future.Get(ctx))
	}
	// Output:
	// thumbnail <nil>
	// poster <nil>
}

func ExampleMap() {
	ctx := context.Background()
	pool, err := executor.New("parse")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	lines := slices.Values([]string{"1", "2", "three", "4"})

	parse := func(_ context.Context, line string) (int, error) { return strconv.Atoi(line) }
	for n, err := range executor.Map(ctx, pool, lines, parse) {
		if err != nil {
			fmt.Println(err)
			break // cancels the items that are in progress
		}
		fmt.Println(n)
	}
	// Output:
	// 1
	// 2
	// strconv.Atoi: parsing "three": invalid syntax
}
