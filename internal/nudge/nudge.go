// Package nudge wakes a goroutine that waits on a channel, without ever blocking the sender.
package nudge

// Send leaves a signal in a channel with room for one, unless one is there already.
func Send(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}
