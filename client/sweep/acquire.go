package sweep

import (
	"context"
	"time"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
)

// leaveTimeout is short because a manager that is away ends the app by itself, once the grace has run out.
const leaveTimeout = 3 * time.Second

// Acquire gets all the leases of a request that has a TTL, says why if that takes long, and gives them to keep.
// If anything fails, keep included, it leaves none behind.
func Acquire(
	ctx context.Context, c *client.Client, spec client.AppSpec, request client.Request,
	to *console.Console, keep func([]*client.Lease) error,
) error {
	app := c.OpenAsync(spec)
	defer leave(app)
	ask := app.Ask(request)
	defer newExplainer(app, to).watch(ctx, ask)()
	leases, err := ask.All(ctx)
	if err == nil {
		err = keep(leases)
	}
	if err != nil {
		for _, lease := range leases {
			lease.Release()
		}
	}
	return err
}

func leave(app *client.App) {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	_ = app.Close(ctx)
}
