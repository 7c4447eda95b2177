// Package version says which build of Sluice is running.
package version

import "runtime/debug"

const module = "github.com/sluice-scheduler/sluice"

// release is set by the linker, for `make dist`.
var release string

// String returns the release's version, else the module's as Go recorded it from a tag or a commit, else "devel".
func String() string {
	if release != "" {
		return release
	}
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Path != module || info.Main.Version == "" || info.Main.Version == "(devel)" {
		return "devel"
	}
	return info.Main.Version
}
