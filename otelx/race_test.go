//go:build race

package otelx_test

// sizeDivisor divides the size of long tests, which the race detector slows twentyfold.
const sizeDivisor = 20
