package rm

import "github.com/sluice-scheduler/sluice/rm/policy"

// Policy returns the one in force, which is replaced and never changed.
func (m *Manager) Policy() (*policy.Policy, error) {
	return onLoop(m, func() (*policy.Policy, error) { return m.policy, nil })
}
