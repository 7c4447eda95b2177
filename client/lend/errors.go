package lend

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice-scheduler/sluice/api"
)

// Some of these come wrapped, with the numbers: use [errors.Is].
var (
	// ErrNotAtHand says that a call would have had to wait.
	ErrNotAtHand = errors.New("the units are not at hand")
	// ErrTooManyWaiters says that [Config.MaxWaiters] calls wait already.
	ErrTooManyWaiters = errors.New("too many are waiting to borrow")
	// ErrOverCeiling says that a loan would be larger than [Config.Ceiling].
	ErrOverCeiling = errors.New("over the lender's ceiling")
	// ErrCannotExpand ends a wait that was, or may have been, a deadlock. The loan is as it was: finish or return it.
	ErrCannotExpand = errors.New("the loan cannot be expanded")
	// ErrReturned is the state of a loan that was returned.
	ErrReturned = errors.New("the loan was returned")
	// ErrClosed says that [Lender.Close] has been called.
	ErrClosed = errors.New("the lender is closed")
)

// NoticeError says that a unit of a loan is about to be preempted, and that idle units could not go in its place.
type NoticeError struct{ Preemption *api.Preemption }

func (e *NoticeError) Error() string {
	p := e.Preemption
	return fmt.Sprintf("the lease %s will be preempted at %s: %s", p.GetLease(), p.GetAt().AsTime().Format(time.RFC3339), p.GetReason())
}
