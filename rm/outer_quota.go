package rm

// Quota is the most that the outer manager lets Sluice's roles hold. The zero value limits nothing.
type Quota struct {
	// Roles names the roles whose quotas these limits come from, in order.
	Roles []string
	// Limits has an amount, in a resource.Vector's units, for each dimension that is limited. An amount may be zero.
	// Other frameworks in the same roles use up the same limits, so Sluice may get less.
	Limits map[string]int64
}

// Quota reports the limits in force. Repeats are harmless. It comes before the Agents of the same reading.
func (e Events) Quota(q Quota) { e.m.post(func() { e.m.fleet.quota = q }) }
