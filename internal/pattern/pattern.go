// Package pattern compiles regular expressions when they are first used. At start-up they would slow every `sluice run`.
package pattern

import (
	"regexp"
	"sync"
)

// Lazy panics at its first use if the expression is wrong.
func Lazy(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
