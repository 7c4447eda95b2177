// Package pause is a sleep that a context can end.
package pause

import (
	"context"
	"time"
)

// For waits, and reports whether the time passed before ctx ended.
func For(ctx context.Context, span time.Duration) bool {
	select {
	case <-time.After(span):
		return true
	case <-ctx.Done():
		return false
	}
}
