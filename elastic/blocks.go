package elastic

import (
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Blocks yields the id and size of each block that Held counts.
func (a *Agent) Blocks(yield func(id string, size resource.Vector) bool) {
	for _, b := range slices.Concat(a.blocks, a.launching) {
		if !yield(b.id, b.size) {
			return
		}
	}
}
