//go:build linux

package nm

// loan is a lease's dealings with processes that Sluice did not start in it.
type loan struct{}
