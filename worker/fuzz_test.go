//go:build unix

package worker

import (
	"encoding/base64"
	"fmt"
	"testing"
)

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{`{"args":["a"],"env":{"A":"b"}}`, `{"base64":{"args":["!"]}}`, "\xff", "null"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		_, _ = decode(text) // It may refuse, but not panic.
		job, err := decode(fmt.Appendf(nil, `{"base64":{"args":[%q],"env":{%[1]q:%[1]q}}}`, base64.StdEncoding.EncodeToString(text)))
		if err != nil || job.Args[0] != string(text) || job.Env[string(text)] != string(text) {
			t.Errorf("%q became %q, %v", text, job, err)
		}
	})
}
