package promx

import (
	"math"
	"slices"
)

// Native bucket k holds the values in (2^((k-1)/8), 2^(k/8)], so each is 9%
// wider than the one before.
const (
	schema           = 3
	bucketsPerOctave = 1 << schema
	minOctave        = -20 // up to 2^-20 s, about 1 µs, is the zero bucket
	maxOctave        = 34  // 2^34 s is more than any time.Duration

	zeroThreshold = 1.0 / (1 << -minOctave)
)

// A bucketLayout splits the range of durations at every classic and native bound. So each
// sub-bucket is within one bucket of each kind, and one counter serves both.
type bucketLayout struct {
	bounds     []float64   // classic
	subBuckets []subBucket // in increasing order

	// indexByPrefix[i] is the index of the sub-bucket of the minimum value with the prefix i.
	indexByPrefix [(maxOctave - minOctave) * bucketsPerOctave]int32
}

type subBucket struct {
	upperBound float64
	classic    int32 // index in bounds; len(bounds) for +Inf
	native     int32 // minOctave*perOctave for the zero bucket
}

// getFloatPrefix returns the exponent and the top bits of the mantissa of v, which
// order positive floats as their values do.
func getFloatPrefix(v float64) int { return int(math.Float64bits(v) >> prefixShift) }

const prefixShift = 52 - schema

func newBucketLayout(bounds []float64) *bucketLayout {
	var native []float64
	for k := minOctave * bucketsPerOctave; k <= maxOctave*bucketsPerOctave; k++ {
		native = append(native, math.Exp2(float64(k)/bucketsPerOctave))
	}
	upperBounds := slices.Concat(bounds, native)
	slices.Sort(upperBounds)
	upperBounds = slices.Compact(upperBounds)

	layout := &bucketLayout{bounds: bounds}
	for _, upper := range upperBounds {
		layout.subBuckets = append(layout.subBuckets, subBucket{upper, searchBounds(bounds, upper), searchBounds(native, upper) + minOctave*bucketsPerOctave})
	}
	for i := range layout.indexByPrefix {
		layout.indexByPrefix[i] = searchBounds(upperBounds, math.Float64frombits(uint64(getFloatPrefix(zeroThreshold)+i)<<prefixShift))
	}
	return layout
}

// searchBounds returns the index of the first bound that is at least v.
func searchBounds(bounds []float64, v float64) int32 {
	i, _ := slices.BinarySearch(bounds, v)
	return int32(i)
}

// findSubBucket returns the index of the sub-bucket that contains seconds.
func (layout *bucketLayout) findSubBucket(seconds float64) int {
	i := 0
	if seconds > zeroThreshold {
		i = int(layout.indexByPrefix[getFloatPrefix(seconds)-getFloatPrefix(zeroThreshold)])
	}
	for seconds > layout.subBuckets[i].upperBound {
		i++
	}
	return i
}
