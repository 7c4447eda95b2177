//go:build linux

package executor

import (
	"os"
	"path/filepath"
)

// removeProgram unlinks the copy of this program that the fetcher put in the sandbox. Mesos keeps a sandbox for a week
// after its executor ends, but an unlinked file's space comes back as soon as the node exits, however it does.
// The node starts its helpers through /proc/self/exe, which goes on working.
func removeProgram(sandbox string) error {
	return os.Remove(filepath.Join(sandbox, "sluice"))
}
