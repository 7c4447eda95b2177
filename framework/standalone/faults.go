package standalone

import (
	"fmt"
	"time"
)

// RestartAgent takes an agent down, and returns at once. Its offers are rescinded and its executors lose their
// streams. After downtime they have 2 s to subscribe again; then the agent is back with the master. Frameworks that
// do not checkpoint lose their tasks.
func (c *Cluster) RestartAgent(hostname string, downtime time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.agentNamed(hostname)
	if a == nil {
		return fmt.Errorf("no agent is named %q", hostname)
	}
	c.restartAgent(a, downtime)
	return nil
}

// KillExecutor sends SIGKILL to the executors on one agent, and returns how many there were.
func (c *Cluster) KillExecutor(hostname string) int {
	return c.killExecutors(func(a *agent) bool { return a.info.Hostname == hostname })
}

// KillExecutors sends SIGKILL to every executor, and returns how many there were.
func (c *Cluster) KillExecutors() int {
	return c.killExecutors(func(*agent) bool { return true })
}

// killExecutors takes the lock.
func (c *Cluster) killExecutors(on func(*agent) bool) (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.agents {
		for _, ct := range a.containers {
			if on(a) {
				ct.kill()
				count++
			}
		}
	}
	return count
}

// KillTask kills a task behind its scheduler's back, as an operator's drain does: its executor receives KILL.
func (c *Cluster) KillTask(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range sortedByKey(c.frameworks) {
		if t := f.tasks[id]; t != nil {
			t.container.agent.whenRegistered(func() { c.killTask(t, nil) })
			return nil
		}
	}
	return fmt.Errorf("no task has the id %q", id)
}

// RescindOffers rescinds every outstanding offer, and returns how many there were.
func (c *Cluster) RescindOffers() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rescind(func(*offer) bool { return true })
}

// DropStreams disconnects every scheduler, which starts its failover timeout.
func (c *Cluster) DropStreams() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.frameworks {
		if f.stream != nil {
			c.disconnect(f)
		}
	}
}

// MuteHeartbeats stops or resumes the heartbeats to schedulers. Other events still flow.
func (c *Cluster) MuteHeartbeats(muted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heartbeatsMuted = muted
}

// FailNextCalls answers the next count scheduler calls, SUBSCRIBE included, with an HTTP status such as 503.
// They have no effect, except on Calls.
func (c *Cluster) FailNextCalls(count, status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.callsToFail, c.failureStatus = count, status
}
