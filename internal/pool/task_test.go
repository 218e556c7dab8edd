package pool

import (
	"reflect"
	"testing"
)

// A queued task with no options has no other allocation.
func TestTask_TakesAtMost160Bytes(t *testing.T) {
	if size := reflect.TypeFor[task]().Size(); size > 160 {
		t.Errorf("a task takes %d bytes, expected at most 160", size)
	}
}
