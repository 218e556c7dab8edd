//go:build !race

package promx_test

const sizeDivisor = 1
