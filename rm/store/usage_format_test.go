package store

import (
	"encoding/hex"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
)

// storedUsage stands for what users have, and must never be written again.
const storedUsage = "0a06726f6f742e611205616c6963651a060880e2cfaa062018" +
	"2a1209000000000000f03f110000000000000040320909000000000000e03f3a0911000000000000104042020801" +
	"4a02080252020803"

func TestStoredUsageReadsAsItWasWritten(t *testing.T) {
	want := &UsageRecord{
		Queue: "root.a", User: "alice", Start: someTime, Hours: 24,
		Leased: &api.ResourceHours{CpuHours: 1, GibHours: 2}, Used: &api.ResourceHours{CpuHours: 0.5}, Unmeasured: &api.ResourceHours{GibHours: 4},
		CountedUntil: &timestamppb.Timestamp{Seconds: 1}, HoursFrom: &timestamppb.Timestamp{Seconds: 2}, DaysFrom: &timestamppb.Timestamp{Seconds: 3},
	}
	data, err := hex.DecodeString(storedUsage)
	check(t, err)
	// The file is from before the table.
	s := open(t, fileWith(t, fixture(t, "format2.db")))
	check(t, s.backend.Commit([]Change{{"usage", "key", data}}))
	got, err := Load[UsageRecord](s, Usage)
	check(t, err)
	if !proto.Equal(got["key"], want) {
		t.Errorf("got %v; want %v", got, want)
	}
	check(t, s.Close())
}
