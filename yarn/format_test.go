package yarn

import (
	"compress/gzip"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/rm/store"
	"github.com/sluice-scheduler/sluice/yarn/hadoop"
)

// The file in testdata stands for what users have, and must never be written again.
func TestApplicationsOfFormat2OpenWhole(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	id := &hadoop.ApplicationIdProto{ClusterTimestamp: new(int64(1_700_000_000_000)), Id: new(int32(7))}
	submission, err := proto.Marshal(&hadoop.ApplicationSubmissionContextProto{ApplicationId: id, ApplicationName: new("etl")})
	check(err)
	want := &ApplicationRecord{
		User: "alice", Groups: []string{"staff"}, Submission: submission, Epoch: 3, App: "app", Queue: "root.a", SubmittedAt: 1, Peers: []string{"192.0.2.1"},
		State: int32(hadoop.YarnApplicationStateProto_FAILED), FinalStatus: int32(hadoop.FinalApplicationStatusProto_APP_FAILED),
		Diagnostics: "why", FinishedAt: 9, MibSeconds: 10, VcoreSeconds: 11, Closed: true,
		Attempts: []*AttemptRecord{{
			StartedAt: 2, Master: 4, LaunchedAt: 5, Registered: true, Host: "host", Port: 6, TrackingUrl: "url", FinishedAt: 8, Diagnostics: "how", Blamed: true,
		}},
	}
	packed, err := os.Open("testdata/format2.db.gz")
	check(err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	check(err)
	data, err := io.ReadAll(unpacked)
	check(err)
	path := filepath.Join(t.TempDir(), "db")
	check(os.WriteFile(path, data, 0o600))
	stored, err := store.Open(path)
	check(err)
	defer stored.Close()

	s, err := Start(t.Context(), Config{Store: stored, Log: slog.New(slog.DiscardHandler)})
	check(err)
	got, err := s.find(id)
	check(err)
	if !proto.Equal(got.record, want) || s.cancelled["digest"].GetExpiresAt() != 12 {
		t.Errorf("it has %v, and the cancelled tokens %v", got.record, s.cancelled)
	}
}
