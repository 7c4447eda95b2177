package standalone

import (
	"fmt"
	"os"
	"path/filepath"
)

func (c *Cluster) sandboxOf(ct *container) string {
	return filepath.Join(c.cfg.Dir, "slaves", ct.agent.info.ID.Value, "frameworks", ct.framework.id,
		"executors", ct.info.ExecutorID.Value, "runs", ct.id)
}

// makeSandbox sets modes explicitly, so that they do not depend on the umask.
// Other users' leases pass through every directory from the work directory down.
func makeSandbox(workDir, sandbox string) error {
	if err := os.MkdirAll(sandbox, 0o755); err != nil {
		return err
	}
	for dir := sandbox; dir != workDir; {
		dir = filepath.Dir(dir)
		if err := os.Chmod(dir, 0o755); err != nil {
			return err
		}
	}
	return os.Chmod(sandbox, 0o750)
}

// environment passes on nothing of this process's own but PATH.
func (ct *container) environment(sandbox string) []string {
	env := []string{
		"PATH=" + os.Getenv("PATH"),
		"MESOS_FRAMEWORK_ID=" + ct.framework.id,
		"MESOS_EXECUTOR_ID=" + ct.info.ExecutorID.Value,
		"MESOS_SLAVE_ID=" + ct.agent.info.ID.Value,
		"MESOS_SLAVE_PID=" + ct.agent.pid(),
		"MESOS_AGENT_ENDPOINT=" + address(ct.agent.port()),
		"MESOS_DIRECTORY=" + sandbox,
		"MESOS_SANDBOX=" + sandbox,
		"MESOS_HTTP_COMMAND_EXECUTOR=0",
		"MESOS_EXECUTOR_AUTHENTICATION_TOKEN=" + ct.token,
		fmt.Sprintf("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD=%gsecs", ct.shutdownGrace().Seconds()),
	}
	if ct.agent.socket != "" {
		env = append(env, "MESOS_DOMAIN_SOCKET="+ct.agent.socket)
	}
	if ct.framework.info.GetCheckpoint() {
		env = append(env, "MESOS_CHECKPOINT=1", "MESOS_RECOVERY_TIMEOUT=15mins", "MESOS_SUBSCRIPTION_BACKOFF_MAX=2secs")
	} else {
		env = append(env, "MESOS_CHECKPOINT=0")
	}
	for _, variable := range ct.info.Command.GetEnvironment().GetVariables() {
		env = append(env, variable.Name+"="+variable.GetValue())
	}
	return env
}
