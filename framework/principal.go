package framework

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/master"

	"github.com/sluice-scheduler/sluice/framework/internal/protohttp"
)

// principalMessage is how Mesos refuses a framework that comes back with another principal, with one where it had
// none, or with none where it had one.
const principalMessage = "Changing framework's principal is not allowed."

// refusedPrincipal deals with that refusal, and returns what to report until the next attempt to subscribe.
//
// It is never fatal. Nodes end their leases if they lose the manager for long, and the refusal can pass: a master
// keeps a framework's principal only in memory, and a new leader takes it from the scheduler or from an agent,
// whichever comes first.
func (c *connection) refusedPrincipal(ctx context.Context) error {
	id := c.subscription().frameworkID
	if id != c.config.Replace {
		return fmt.Errorf("the framework %s is registered with another principal or none, and Mesos answers %q "+
			"To go on, undo the change to --mesos-credential-file; or restart the manager with --replace-framework %[1]s, "+
			`which ends the running leases and keeps all that is stored; or keep the leases too, as in "Changing the principal" in docs/operating/mesos.md`,
			id, principalMessage)
	}
	// Only the old principal may subscribe, so the scheduler API's TEARDOWN is out of reach.
	_, err := c.operate(ctx, &master.Call{Type: master.Call_TEARDOWN, Teardown: &master.Call_Teardown{FrameworkID: mesos.FrameworkID{Value: id}}})
	switch status := protohttp.StatusOf(err); {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("Sluice's principal may not tear down the framework %s (%w): give it the ACL teardown_frameworks, "+ //nolint:staticcheck // A name.
			"or have an operator POST frameworkId=%[1]s to the master's /teardown", id, err)
	case err != nil:
		return fmt.Errorf("tearing down the framework %s: %w", id, err)
	}
	c.forgetFramework()
	return errors.New("the framework " + id + " was torn down, as --replace-framework asks; registering a new one")
}
