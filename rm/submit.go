package rm

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/auth"
)

func (s service) Submit(ctx context.Context, request *api.SubmitRequest) (*api.App, error) {
	if err := checkJob(request); err != nil {
		return nil, invalid(err)
	}
	who, err := identify(auth.Caller(ctx), request.GetApp())
	if err != nil {
		return nil, err
	}
	if err := s.checkFits(ctx, askOf(request)); err != nil {
		return nil, err
	}
	return durably(ctx, s.Manager, func() (*api.App, error) {
		a := s.apps.byID[who.id]
		if a == nil {
			queue, err := s.queueFor(who)
			if err != nil {
				return nil, err
			}
			if err := s.scheduler.CheckSize(queue, resource.FromProto(request.GetSize())); err != nil {
				return nil, connect.NewError(connect.CodeFailedPrecondition, err)
			}
			a = s.openApp(who.identity, queue)
			s.startJob(a, request)
		} else if a.job == nil {
			return nil, refuse(connect.CodeFailedPrecondition, "this key names the app %s, which is not a detached job", a.id)
		}
		return s.describeApp(a, 0), nil
	})
}

// checkFits refuses an ask that the agents could not hold, going by a fresh list.
func (s service) checkFits(ctx context.Context, wish *api.Ask) error {
	neverFits := func() string { return s.neverFits(new(s.wishOf(wish)), askCount(wish)) }
	listed := make(chan struct{})
	s.post(func() {
		if neverFits() == "" && (s.fleet.listed || s.fleet.problem != nil) {
			close(listed)
			return
		}
		s.fleet.waiters = append(s.fleet.waiters, listWaiter{s.now, listed})
		s.outer.ListAgents()
	})
	if err := s.await(ctx, listed); err != nil {
		return err
	}
	reason, err := onLoop(s.Manager, func() (string, error) { return neverFits(), nil })
	if reason != "" {
		return refuse(connect.CodeFailedPrecondition, "%s", reason)
	}
	return err
}

func checkJob(request *api.SubmitRequest) error {
	if err := resource.Check(request.GetSize()); err != nil {
		return err
	}
	switch size := resource.FromProto(request.GetSize()); {
	case !resource.ProcessMinimum.Fits(size):
		return fmt.Errorf("a process takes at least %v, and the size is %v", resource.ProcessMinimum, size)
	case len(request.GetCommand().GetArgv()) == 0:
		return errors.New("the job has no command")
	case proto.Size(request.GetCommand()) > maxJobCommandBytes:
		return fmt.Errorf("the command and its environment take %d bytes; the limit is %d", proto.Size(request.GetCommand()), maxJobCommandBytes)
	case len(request.GetFiles()) > maxJobFilesBytes:
		return fmt.Errorf("the files take %d bytes compressed; a detached job carries up to %d, so put larger ones on shared storage",
			len(request.GetFiles()), maxJobFilesBytes)
	case request.GetCopies() > maxCopies:
		return fmt.Errorf("the job has %d copies; the limit is %d", request.GetCopies(), maxCopies)
	case request.GetRetries() > maxRetries:
		return fmt.Errorf("the job has %d retries; the limit is %d", request.GetRetries(), maxRetries)
	case request.GetGang() && request.GetParallel()+request.GetRetries() > 0:
		return errors.New("a gang's copies start together, so it can have neither a limit on how many run nor retries")
	}
	return checkPlacement(request.GetPlacement())
}
