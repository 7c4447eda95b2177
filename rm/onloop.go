package rm

import "context"

// This file is how other goroutines reach the loop.

// post runs event on the loop, later.
func (m *Manager) post(event func()) { m.inbox.Put(event) }

// whenStored runs event on the loop once all that has been put in the store is on disk.
func (m *Manager) whenStored(event func()) { m.store.Then(func() { m.post(event) }) }

// onLoop runs call on the loop and waits for its result.
func onLoop[T any](m *Manager, call func() (T, error)) (T, error) { return callVia(m, m.post, call) }

// afterStep is onLoop for a call that only reads, and explains asks.
func afterStep[T any](m *Manager, call func() (T, error)) (T, error) {
	return callVia(m, func(event func()) { m.post(func() { m.afterStep = append(m.afterStep, event) }) }, call)
}

func callVia[T any](m *Manager, post func(func()), call func() (T, error)) (T, error) {
	var result T
	done := make(chan error, 1)
	post(func() {
		var err error
		result, err = call()
		done <- err
	})
	select {
	case err := <-done:
		return result, err
	case <-m.stopped:
		var none T
		return none, errStopped
	}
}

// await waits for ready, or says why the call cannot go on.
func (m *Manager) await(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-m.stopped:
		return errStopped
	}
}
