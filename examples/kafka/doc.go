// Package kafka has only tests. consumer_test.go is the Kafka recipe of docs/recipes.md,
// and the other files run it against franz-go's in-process cluster.
package kafka
