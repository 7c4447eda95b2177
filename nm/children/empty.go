//go:build linux

package children

import (
	"os"
	"slices"
)

// Empty reports whether the family has no process now.
func (f *Family) Empty() bool {
	reaper.Lock()
	defer reaper.Unlock()
	candidates := childrenOf(os.Getpid())
	families.Lock()
	defer families.Unlock()
	return !slices.ContainsFunc(candidates, f.includes)
}
