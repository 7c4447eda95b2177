// Package events numbers what happens in the cluster, keeps the latest of it, and lets clients follow it by cursor.
package events

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/store"
)

const (
	// eventsKept is for each class. docs/reference/limits.md states it.
	eventsKept = 10_000
	// startsKept is how many managers back a cursor is placed exactly.
	startsKept = 100
	// eventCountDelay is how far the stored count of events may lag. After a crash, later events are not known to be missed.
	eventCountDelay = time.Second
	eventCountKey   = "count"
)

// A Journal numbers all events in the order in which they happen, and keeps the latest of each class. It belongs to one goroutine.
// Until it is opened it drops events, so that subscribers do not see restored jobs as new.
type Journal struct {
	store *store.Store

	rings [eventClasses]eventRing
	// count is the number that the next event gets.
	count uint64
	// starts ends with this manager's.
	starts []*store.ManagerStart
	// due is set while the stored count is behind.
	due time.Time
	// grew is made by a reader, and closed by the next event.
	grew chan struct{}
}

// Open goes on from what earlier managers have stored.
func (j *Journal) Open(s *store.Store, now time.Time) error {
	records, err := store.Load[store.EventRecord](s, store.Events)
	if err != nil {
		return err
	}
	j.store = s
	j.count, j.starts = records[eventCountKey].GetNumber(), records[eventCountKey].GetStarts()
	delete(records, eventCountKey)
	byNumber := func(a, b *store.EventRecord) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) }
	for _, record := range slices.SortedFunc(maps.Values(records), byNumber) {
		j.keep(storedEvent(record.GetEvent()), record.GetNumber())
		j.count = max(j.count, record.GetNumber()+1)
	}
	j.starts = append(j.starts, &store.ManagerStart{At: now.UnixNano(), FirstEvent: j.count})
	j.starts = j.starts[max(len(j.starts)-startsKept, 0):]
	j.saveCount()
	return nil
}

// Add copies an event into the journal.
func (j *Journal) Add(e *Event) {
	if j.store == nil {
		return
	}
	number := j.count
	j.count++
	if classOf(e.Kind).stored() {
		short := *e
		short.ID, short.Host, short.Message = message.Storable(e.ID), message.Storable(e.Host), message.Storable(e.Message)
		e = &short
		j.store.Put(store.Events, eventKey(number), &store.EventRecord{Number: number, Event: e.proto()})
	}
	j.keep(e, number)
	if j.due.IsZero() {
		j.due = e.At.Add(eventCountDelay)
	}
	j.wakeReaders()
}

func (j *Journal) wakeReaders() {
	if j.grew != nil {
		close(j.grew)
		j.grew = nil
	}
}

func (j *Journal) keep(e *Event, number uint64) {
	class := classOf(e.Kind)
	dropped, full := j.rings[class].add(e, number)
	if full && class.stored() {
		j.store.Delete(store.Events, eventKey(dropped))
	}
}

// eventKey sorts as the numbers do, so that the store's file grows at one end.
func eventKey(number uint64) string { return fmt.Sprintf("%016x", number) }

// Due returns when Advance next has something to do, or the zero time.
func (j *Journal) Due() time.Time { return j.due }

// Advance stores the count of events, if that is due.
func (j *Journal) Advance(now time.Time) {
	if !j.due.IsZero() && !now.Before(j.due) {
		j.saveCount()
	}
}

// Close stores the count of events, and wakes the readers that wait, so that they find that the manager has stopped.
func (j *Journal) Close() {
	j.saveCount()
	j.wakeReaders()
}

func (j *Journal) saveCount() {
	j.due = time.Time{}
	j.store.Put(store.Events, eventCountKey, &store.EventRecord{Number: j.count, Starts: j.starts})
}
