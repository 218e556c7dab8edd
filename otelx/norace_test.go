//go:build !race

package otelx_test

const sizeDivisor = 1
