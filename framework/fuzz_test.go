package framework_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-scheduler/sluice/framework"
)

func FuzzCredential(f *testing.F) {
	for _, seed := range []string{"sluice secret\n", "# who\nsluice\tsecret", `{"principal": "a", "secret": "b c"}`, "{", "a b c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text string) (string, string, error) {
			path := filepath.Join(t.TempDir(), "credential")
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			return framework.ReadCredential(path)
		}
		principal, secret, err := read("\n" + text)
		if err != nil {
			return
		}
		p, s, err := read("\ufeff# saved elsewhere\r\n" + strings.ReplaceAll(text, "\n", "\r\n") + "\r\n")
		if principal == "" || secret == "" || p != principal || s != secret || err != nil {
			t.Errorf("%q is %q and %q, but saved by another editor %q and %q, %v", text, principal, secret, p, s, err)
		}
	})
}

func FuzzMasters(f *testing.F) {
	for _, seed := range []string{"a:5050, b", "http://[::1]:1/", "https://a", "u@a", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if masters, err := framework.ParseMasters(text); err == nil && (len(masters) == 0 || slices.Contains(masters, "")) {
			t.Errorf("%q is %q", text, masters)
		}
	})
}
