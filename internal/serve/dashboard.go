package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/internal/transport"
	"github.com/sluice-scheduler/sluice/nm/remains"
	"github.com/sluice-scheduler/sluice/rm"
	"github.com/sluice-scheduler/sluice/rm/dashboard"
	"github.com/sluice-scheduler/sluice/rm/dashboard/logtail"
	"github.com/sluice-scheduler/sluice/rm/server"
	"github.com/sluice-scheduler/sluice/rm/service"
)

const (
	tailTimeout = 15 * time.Second
	// These bound the manager's share of the work. They are apart, so that slow downloads cannot keep pages from their output.
	// The first leaves room for many pages that wait for a node that hangs.
	tailsAtOnce, downloadsAtOnce = 64, 16
)

// dashboardService relays logs, since a browser can neither reach a node nor check its certificate.
type dashboardService struct {
	*service.Dashboard
	server           *Server
	tails, downloads *semaphore.Weighted
}

// startDashboard adds the pages to routes, and returns the service that they call.
func (s *Server) startDashboard(ctx context.Context, manager *rm.Manager, routes *http.ServeMux) server.Route {
	pages := dashboardService{manager.Dashboard(), s, semaphore.NewWeighted(tailsAtOnce), semaphore.NewWeighted(downloadsAtOnce)}
	s.running.Go(func() error { pages.Run(ctx); return nil })
	dashboard.Mount(routes)
	return func(options ...connect.HandlerOption) (string, http.Handler) {
		return api.NewDashboardHandler(pages, options...)
	}
}

// asCaller reads under the caller's own token, so the pages show what `sluice logs` would and no more.
func (d dashboardService) asCaller(ctx context.Context, slots *semaphore.Weighted, read func(*client.Client) error) error {
	if !slots.TryAcquire(1) {
		return connect.NewError(connect.CodeResourceExhausted, errors.New("the manager is reading as many logs as it will at once; try again soon"))
	}
	defer slots.Release(1)
	call, _ := connect.CallInfoForHandlerContext(ctx)
	caller, err := client.New(client.Config{Addr: d.server.URL, CA: d.server.CA, Token: transport.BearerToken(call.RequestHeader())})
	if err != nil {
		return err
	}
	defer caller.Close()
	err = read(caller)
	switch code := connect.CodeOf(err); {
	case err == nil:
		return nil
	case code == connect.CodeUnauthenticated || code == connect.CodeUnavailable:
		// The caller's token was good and the manager is here, so this is a node's answer. The page must not take it for the manager's.
		return connect.NewError(connect.CodeAborted, errors.New(err.Error()))
	default:
		return connect.NewError(code, errors.New(err.Error()))
	}
}

// Logs returns the end of a lease's output.
func (d dashboardService) Logs(ctx context.Context, request *api.LeaseLogsRequest) (tail *api.LogTail, err error) {
	ctx, cancel := context.WithTimeout(ctx, tailTimeout)
	defer cancel()
	err = d.asCaller(ctx, d.tails, func(caller *client.Client) (err error) {
		tail, err = logtail.Read(ctx, caller, request.GetLease(), request.GetFile())
		return err
	})
	if err != nil && ctx.Err() != nil {
		err = connect.NewError(connect.CodeDeadlineExceeded, fmt.Errorf("the lease's node has not answered in %v", tailTimeout))
	}
	return tail, err
}

// Download sends all of a lease's output.
func (d dashboardService) Download(ctx context.Context, request *api.LeaseLogsRequest, stream *connect.ServerStream[api.Chunk]) error {
	return d.asCaller(ctx, d.downloads, func(caller *client.Client) error {
		// What was read before a failure is still sent.
		var readErr error
		sendErr := remains.SendChunks(stream.Send, func(out io.Writer) error {
			readErr = caller.Logs(ctx, request.GetLease(), client.LogOptions{Stdout: out, Stderr: out, File: request.GetFile()})
			return nil
		})
		return cmp.Or(sendErr, readErr)
	})
}
