package rm

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// What users may send. docs/limits.md states these.
const (
	maxMessageBytes = 4 << 20
	// maxResumeBytes is for streams that open with every lease that they hold.
	maxResumeBytes     = 64 << 20
	maxLeasesPerAsk    = 1_000_000
	maxLeasesPerCall   = 10_000
	maxAsksPerApp      = 100_000
	maxCopies          = 100_000
	maxRetries         = 100
	maxJobFilesBytes   = 1 << 20
	maxJobCommandBytes = 1 << 20
	maxNameBytes       = 256
	maxTTL             = 365 * 24 * time.Hour
	defaultTTL         = 10 * time.Minute
	defaultPageSize    = 1000
	maxPageSize        = 10_000
)

func refuse(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err) }

func checkAsk(wish *api.Ask) error {
	if err := resource.Check(wish.GetSize()); err != nil {
		return err
	}
	switch {
	case resource.FromProto(wish.GetSize()).IsZero():
		return errors.New("the size is zero in every dimension: ask for some CPU, some memory or both")
	case wish.GetCount() > maxLeasesPerAsk:
		return fmt.Errorf("the ask is for %d leases; the limit is %d", wish.GetCount(), maxLeasesPerAsk)
	case len(wish.GetNode()) > maxNameBytes:
		return fmt.Errorf("the node's name has %d bytes; the limit is %d", len(wish.GetNode()), maxNameBytes)
	case wish.GetTtl() != nil:
		return checkTTL(wish.GetTtl().AsDuration())
	}
	return nil
}

func checkTTL(ttl time.Duration) error {
	if ttl <= 0 || ttl > maxTTL {
		return fmt.Errorf("the ttl is %v; it must be above zero and at most %v", ttl, maxTTL)
	}
	return nil
}

func askCount(wish *api.Ask) int64 { return int64(cmp.Or(wish.GetCount(), 1)) }
