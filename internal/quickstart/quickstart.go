// Package quickstart sets the runtime up for the command that was typed.
// It imports next to nothing, so that it is initialised before the packages whose initialisers it is to speed up.
package quickstart

import (
	"os"
	"runtime"
	"runtime/debug"
)

func init() {
	if len(os.Args) < 2 {
		return
	}
	switch os.Args[1] {
	case "serve", "dev": // These serve profiles.
	case "run":
		// Its heap is tiny, so the initialisers would begin a collection that competes with the start of the command,
		// and a flood of output would cause hundreds a second.
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(400)
		}
		fallthrough
	default:
		runtime.MemProfileRate = 0
	}
}
