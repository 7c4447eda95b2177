package jobapi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/pattern"
)

// maxDependencies is stated in docs/reference/limits.md.
const maxDependencies = 10_000

// appIDPattern matches aliases too.
var appIDPattern = pattern.Lazy(`^[a-z0-9][a-z0-9_]{0,63}$`)

// CheckDependencies refuses too many, and text that is no app's id, such as the empty value of a script's variable.
func CheckDependencies(after, afterAny []string) error {
	if count := len(after) + len(afterAny); count > maxDependencies {
		return fmt.Errorf("the job is to start after %d others; the limit is %d", count, maxDependencies)
	}
	for _, id := range slices.Concat(after, afterAny) {
		if !appIDPattern().MatchString(id) {
			return fmt.Errorf("%.80q is not the id of a job: that is what `sluice run --detach` prints, and `sluice apps` lists", id)
		}
	}
	return nil
}

const dependencyPrefix = "it was to start after "

// DependencyFailure says why a job cannot start after an app that has ended, or returns "" if the app has succeeded.
// In a chain of jobs it names the nearest and the one that really failed, so that it does not grow with the chain.
func DependencyFailure(app *api.App) string {
	name, reason := fmt.Sprintf("%s%s (%s)", dependencyPrefix, app.GetId(), app.GetName()), app.GetMessage()
	switch {
	case app.GetState() == api.App_FINISHED:
		return ""
	case app.GetState() == api.App_KILLED:
		return name + ", which was killed: " + reason
	case strings.HasPrefix(reason, dependencyPrefix):
		return name + ", which could not start: " + reason[strings.LastIndex(reason, dependencyPrefix):]
	}
	return name + ", which failed: " + reason
}

// DependencyLost is DependencyFailure for an app that the manager does not know.
func DependencyLost(id string) string {
	return fmt.Sprintf("%s%s, of which the manager has no record", dependencyPrefix, id)
}
