// Package store has a function that blocks in the standard library.
package store

import "time"

// Load blocks for an hour.
func Load() {
	time.Sleep(time.Hour)
}
