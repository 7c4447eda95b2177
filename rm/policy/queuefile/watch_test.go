package queuefile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-scheduler/sluice/rm/policy"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) { check(t, os.WriteFile(path, []byte(content), 0o600)) }

func TestWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		path, other, link := filepath.Join(dir, "q.xml"), filepath.Join(dir, "other"), filepath.Join(dir, "link")
		weighted := func(weight int) string { return inQueue(fmt.Sprintf("<weight>%d</weight>", weight)) }
		reports := make(chan string, 100)
		expect := func(step string, want ...string) {
			t.Helper()
			time.Sleep(3 * pollInterval)
			synctest.Wait()
			var got []string
			for len(reports) > 0 {
				got = append(got, <-reports)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s: got %q, want %q", step, got, want)
			}
		}

		write(t, path, weighted(1))
		go Watch(t.Context(), path, func(p *policy.Policy, err error) {
			if err != nil {
				reports <- strings.TrimPrefix(err.Error(), path)
			} else {
				reports <- fmt.Sprint(p.Settings("root.a").Weight)
			}
		})
		time.Sleep(time.Millisecond) // So that no step falls on the very instant of a read.
		expect("the start", "1")
		write(t, path, weighted(1))
		expect("the same content")
		write(t, path, weighted(2))
		expect("an edit of the same size", "2")

		for end := range len(weighted(3)) + 1 {
			write(t, path, weighted(3)[:end])
			time.Sleep(settleTime / 2)
		}
		expect("a slow write", "3")

		write(t, path, weighted(-1))
		expect("a bad edit", `:2: <weight> is "-1": it must not be negative`)
		check(t, os.Remove(path))
		expect("removal", ": no such file or directory")
		write(t, other, weighted(3))
		check(t, os.Rename(other, path))
		expect("recovery by a rename", "3")

		write(t, other, weighted(4))
		check(t, os.Symlink(other, link))
		check(t, os.Rename(link, path))
		expect("a swapped link", "4")
	})
}
