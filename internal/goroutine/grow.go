package goroutine

// GrowStack grows a new goroutine's stack to the size that a task's hooks need. The runtime
// grows a stack by copying it frame by frame, which is cheapest while it has few frames. In
// most services goroutines start that large, and GrowStack does nothing.
func GrowStack() { growStack(false) }

//go:noinline
func growStack(fill bool) {
	if fill { // never true: the frame is reserved without being zeroed
		var frame [2 << 10]byte
		useFrame(&frame)
	}
}

//go:noinline
func useFrame(*[2 << 10]byte) {}
