package cgroup

// Processes lists the live processes in and beneath the group.
func (g *Group) Processes() []int { return g.members() }
