package framework

import (
	"context"
	"errors"
)

// ReadFile reads from a node's sandbox through its agent.
func (s *Scheduler) ReadFile(context.Context, string, string, string, int64, int64) ([]byte, int64, error) {
	return nil, 0, errors.ErrUnsupported
}
