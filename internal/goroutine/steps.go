package goroutine

// RunSteps calls each step in order, even if users' code in an earlier one calls
// [runtime.Goexit]. Nothing can stop a Goexit, but deferred calls still run.
// Whatever must follow a hook or a task is therefore a later step.
func RunSteps(steps ...func()) {
	defer func() {
		if len(steps) > 0 {
			RunSteps(steps...)
		}
	}()
	for len(steps) > 0 {
		step := steps[0]
		steps = steps[1:]
		step()
	}
}
