// Package version says which build of Sluice is running.
package version

import "runtime/debug"

const module = "github.com/sluice-scheduler/sluice"

// String returns the module's version as Go recorded it, from a tag or a commit, or "devel" if it recorded none.
func String() string {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Path != module || info.Main.Version == "" || info.Main.Version == "(devel)" {
		return "devel"
	}
	return info.Main.Version
}
