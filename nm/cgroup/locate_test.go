//go:build linux

package cgroup

import (
	"maps"
	"testing"

	"github.com/prometheus/procfs"
)

func TestLocate(t *testing.T) {
	v1 := func(root, point string, controllers ...string) *procfs.MountInfo {
		options := map[string]string{"rw": ""}
		for _, controller := range controllers {
			options[controller] = ""
		}
		return &procfs.MountInfo{FSType: "cgroup", Root: root, MountPoint: point, SuperOptions: options}
	}
	unified := &procfs.MountInfo{FSType: "cgroup2", Root: "/", MountPoint: "/u"}
	hybrid := []procfs.Cgroup{
		{HierarchyID: 2, Controllers: []string{"cpu", "cpuacct"}, Path: "/box/a"},
		{HierarchyID: 1, Controllers: []string{"memory"}, Path: "/box/b"},
		{Path: "/c"},
	}
	for name, c := range map[string]struct {
		memberships []procfs.Cgroup
		mounts      []*procfs.MountInfo
		version     int
		dirs        map[string]string
	}{
		"hybrid, with co-mounted controllers": {
			hybrid, []*procfs.MountInfo{unified, v1("/", "/cc", "cpu", "cpuacct"), v1("/", "/m", "memory")},
			1, map[string]string{"cpu": "/cc/box/a", "cpuacct": "/cc/box/a", "memory": "/m/box/b"},
		},
		"mounts of subtrees": {
			hybrid, []*procfs.MountInfo{v1("/other", "/cc", "cpu", "cpuacct"), v1("/box/b", "/m", "memory")},
			1, map[string]string{"memory": "/m"},
		},
		"unified": {
			hybrid[2:], []*procfs.MountInfo{unified},
			2, map[string]string{"cpu": "/u/c", "memory": "/u/c", "pids": "/u/c"},
		},
		"nothing mounted": {hybrid, nil, 2, nil},
	} {
		if version, dirs := locate(c.memberships, c.mounts); version != c.version || !maps.Equal(dirs, c.dirs) {
			t.Errorf("%s: got v%d %v, want v%d %v", name, version, dirs, c.version, c.dirs)
		}
	}
}
