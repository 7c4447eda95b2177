package lend

import "sync"

// spins covers a few loans by another core.
const spins = 500

// briefMutex is for a lock that is held for nanoseconds. A sync.Mutex spins only while no other goroutine is ready to run,
// so in a busy program each collision would cost a sleep and a wake-up, which is several loans' worth.
type briefMutex struct{ sync.Mutex }

func (m *briefMutex) Lock() {
	for range spins {
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
