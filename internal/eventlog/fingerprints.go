package eventlog

import (
	"hash/maphash"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/loglimit"
)

var seed = maphash.MakeSeed()

// computeFingerprints distinguishes lines by their task's name and their error's message.
func computeFingerprints(task *hooks.TaskInfo, err error) (fingerprints loglimit.Fingerprints) {
	switch {
	case task == nil:
	case task.Label != "":
		fingerprints[0] = uint32(maphash.String(seed, task.Label))
	default:
		fingerprints[0] = uint32(maphash.Comparable(seed, task.PC))
	}
	if err != nil {
		fingerprints[1] = hashMessage(err)
	}
	return fingerprints
}

// hashMessage ignores digits, so that errors which differ only in an id, a
// port or a time count as one.
func hashMessage(err error) (hash uint32) {
	defer func() { _ = recover() }() // the Error method of a nil pointer
	message := err.Error()
	for _, c := range []byte(message[:min(len(message), maxNameLength)]) {
		if c < '0' || c > '9' {
			hash = hash*31 + uint32(c)
		}
	}
	return hash
}
