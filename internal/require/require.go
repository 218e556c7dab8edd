// Package require has the test helpers that several packages share. Each ends
// the test with [testing.TB.Fatal] if its requirement is not met.
package require

import (
	"testing"
	"time"
)

// NoError ends the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WaitUntil polls isMet until it returns true, and ends the test after a minute. It is
// for other processes and servers; within one process, use [testing/synctest].
func WaitUntil(t testing.TB, description string, isMet func() bool) {
	t.Helper()
	const timeout, pollInterval = time.Minute, 25 * time.Millisecond
	for deadline := time.Now().Add(timeout); !isMet(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", timeout, description)
		}
	}
}
