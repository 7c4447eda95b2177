// Package quickstart has `sluice run` collect garbage less often. Its heap is tiny, so the program's initialisers would
// begin a collection that competes with the start of the command, and a flood of output would cause hundreds a second.
//
// It imports next to nothing, so that it is initialised before them.
package quickstart

import (
	"os"
	"runtime/debug"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == "run" && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}
