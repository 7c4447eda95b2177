//go:build linux

package cgroup

// Read returns the first word of a control file.
func (g *Group) Read(controller, file string) string {
	return append(words(g.dirs[controller], file), "")[0]
}

// Members lists the processes in and beneath the group.
func (g *Group) Members() []int { return g.members() }

// WithoutPids returns the group as it would be on a host whose agent leaves the pids controller out.
func (g *Group) WithoutPids() *Group {
	other := &Group{version: g.version, dirs: map[string]string{cpu: g.dirs[cpu], memory: g.dirs[memory]}}
	other.limits = g.limits
	return other
}
