package sessions

import (
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/admission"
	"github.com/sluice-scheduler/sluice/rm/limits"
	"github.com/sluice-scheduler/sluice/rm/refusal"
)

// A client may take it on itself to say how its app ends. One that runs a framework knows better than the manager does:
// a job can succeed although some of its leases failed, and fail although all their commands exited with status zero.

// docs/reference/limits.md states these.
const (
	diagnosticsBytes = 64 << 10
	stderrTailBytes  = 4 << 10
)

// checkOutcome takes nil too.
func checkOutcome(outcome *api.Outcome) error {
	switch state := outcome.GetState(); state {
	case api.App_STATE_UNSPECIFIED, api.App_FINISHED, api.App_FAILED, api.App_KILLED:
		return nil
	default:
		return refusal.Invalid(fmt.Errorf("an outcome's state is FINISHED, FAILED or KILLED, not %v", state))
	}
}

// checkOutcomeAndAlias refuses a hello that has either, and may not.
func (s *Sessions) checkOutcomeAndAlias(who admission.Applicant, hello *api.Hello) error {
	alias := hello.GetAlias()
	switch holder := s.ledger.WithAlias(alias); {
	case hello.GetOutcome() != nil && hello.GetJob() != nil:
		return refusal.Invalid(errors.New("a hello has a job or an outcome, not both: a job's copies decide how it ends"))
	case alias == "":
	case who.Caller.GetId() != "":
		// Only an adapter's token has no id. A user who could choose an alias could take the id of another's next application.
		return refusal.New(connect.CodePermissionDenied, "only the manager's own adapters may give an app an alias")
	case hello.GetOutcome() == nil || len(alias) > limits.NameBytes:
		return refusal.Invalid(fmt.Errorf("an alias needs an outcome, and has at most %d bytes", limits.NameBytes))
	case holder != nil && holder.ID != who.ID:
		return refusal.New(connect.CodeAlreadyExists, "%s is already the id of an app of %s", alias, holder.User)
	}
	return checkOutcome(hello.GetOutcome())
}

// setOutcome takes a checked outcome, which may have no state yet, and has it stored.
func (a *App) setOutcome(outcome *api.Outcome) {
	a.app.Outcome = &api.Outcome{
		State:       outcome.GetState(),
		Diagnostics: firstBytes(strings.TrimSpace(outcome.GetDiagnostics()), diagnosticsBytes),
		StderrTail:  firstBytes(outcome.GetStderrTail(), stderrTailBytes),
	}
	a.all.Runs.Keep(a.app)
}

// firstBytes copies, so that the rest of a long text can be freed.
func firstBytes(text string, most int) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), most)], ""))
}

// takeOutcome applies the outcome in a request.
func (a *App) takeOutcome(outcome *api.Outcome) error {
	if a.app.Outcome == nil {
		return refusal.Invalid(errors.New("only an app whose hello has an outcome may send one"))
	}
	if err := checkOutcome(outcome); err != nil {
		return err
	}
	a.setOutcome(outcome)
	return nil
}

// owesOutcome reports whether the client has yet to say how the app ends.
func (a *App) owesOutcome() bool { return a.app.Outcome != nil && !a.app.HasOutcome() }
