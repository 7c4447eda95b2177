package sweep_test

import (
	"bytes"
	"testing"

	"github.com/sluice-scheduler/sluice/client/console"
	"github.com/sluice-scheduler/sluice/client/sweep"
)

func TestOnlyAQueueOfAnotherNameIsNoted(t *testing.T) {
	for named, want := range map[string]bool{"": false, "etl": false, "prod.etl": false, "root.prod.etl": false, "tl": true, "prod": true} {
		var said bytes.Buffer
		sweep.NoteQueue(console.New(&said, &said), named, "root.prod.etl")
		if (said.Len() > 0) != want {
			t.Errorf("%q: it said %q", named, &said)
		}
	}
}
