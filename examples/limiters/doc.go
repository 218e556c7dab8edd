// Package limiters has only tests: they call executor.Paced with the real
// golang.org/x/time/rate, and change its rate while tasks wait.
package limiters
