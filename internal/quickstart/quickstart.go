// Package quickstart puts off the first garbage collection of `sluice run`. The program's initialisers fill the
// heap enough to begin one, which would then compete with the start of the command.
//
// It imports next to nothing, so that it is initialised before them.
package quickstart

import (
	"os"
	"runtime"
	"runtime/debug"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == "run" && os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(400)
		runtime.AddCleanup(new(*byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
	}
}
