package fair

import (
	"strings"
	"testing"
)

func FuzzQueuePath(f *testing.F) {
	for _, seed := range []string{"a", " root.a.b ", "root", "root.root", "a..b", "é.x/y", strings.Repeat("a.", 16) + "a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		path, err := QueuePath(name)
		if err != nil {
			return
		}
		if again, err := QueuePath(path); again != path || err != nil || !strings.HasPrefix(path, "root.") || strings.ContainsAny(path, "/ \n\x00") {
			t.Errorf("%q is %q, which reads back as %q, %v", name, path, again, err)
		}
	})
}
