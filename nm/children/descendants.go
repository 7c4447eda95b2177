//go:build linux

package children

import "os"

// Descendants lists every process beneath this one, each after its parent.
func Descendants() []int {
	pids := childrenOf(os.Getpid())
	for i := 0; i < len(pids); i++ {
		pids = append(pids, childrenOf(pids[i])...)
	}
	return pids
}
