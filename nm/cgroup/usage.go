package cgroup

// Memory returns the bytes that only killing would free, in the group and beneath it. Page cache never counts.
func (g *Group) Memory() int64 {
	stat := counters(g.dirs[memory], "memory.stat")
	if g.version == 2 {
		return unreclaimable(stat)
	}
	return stat["total_active_anon"] + stat["total_inactive_anon"] + stat["total_unevictable"]
}
