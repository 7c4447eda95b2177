package rm

import (
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/store"
)

const (
	// usageSavePeriod is the most that a crash loses.
	usageSavePeriod = time.Minute
	usageExtentKey  = "extent"
)

func (m *Manager) restoreUsage() error {
	records, err := store.Load[store.UsageRecord](m.store, store.Usage)
	u := &m.usage
	for key, record := range records {
		if key == usageExtentKey {
			u.resumesAt = record.GetCountedUntil().AsTime()
			u.hours.from, u.days.from = timeOrZero(record.GetHoursFrom()), timeOrZero(record.GetDaysFrom())
			continue
		}
		who := usageAccount{record.GetQueue(), record.GetUser()}
		*u.row(usageRowID{who, record.GetStart().GetSeconds(), time.Duration(record.GetHours()) * time.Hour}) = usageSums{
			resourceHoursFrom(record.GetLeased()), resourceHoursFrom(record.GetUsed()), resourceHoursFrom(record.GetUnmeasured()),
		}
	}
	return err
}

func timeOrZero(at *timestamppb.Timestamp) time.Time {
	if at == nil {
		return time.Time{}
	}
	return at.AsTime()
}

// keepUsage has usage saved regularly until stop, which belongs to the loop and saves it once more.
// It stays out of the loop's timers, since nothing that the manager decides depends on it.
func (m *Manager) keepUsage() (stop func()) {
	go func() {
		for ticks := time.Tick(usageSavePeriod); ; {
			select {
			case <-ticks:
				m.post(m.saveUsage)
			case <-m.stopped:
				return
			}
		}
	}()
	return func() {
		if m.fatal == nil {
			m.now = time.Now()
			m.saveUsage()
		}
	}
}

func (m *Manager) saveUsage() {
	u := &m.usage
	maps.DeleteFunc(u.present, func(n *node, _ resource.Vector) bool { return n.facts == nil })
	u.countAll(m.now)
	if u.trim(m.now); len(u.unsaved) == 0 {
		return
	}
	// This goes first: if a crash comes before the rows, the next manager counts too little rather than twice.
	m.store.Put(store.Usage, usageExtentKey, &store.UsageRecord{
		CountedUntil: timestamppb.New(m.now), HoursFrom: timestamp(u.hours.from), DaysFrom: timestamp(u.days.from),
	})
	for id := range u.unsaved {
		hours := uint32(id.length / time.Hour)
		key := fmt.Sprintf("%d %d %q %q", hours, id.start, id.queue, id.user)
		row := u.series(id.length).buckets[id.start][id.usageAccount]
		if row == nil {
			m.store.Delete(store.Usage, key)
			continue
		}
		m.store.Put(store.Usage, key, &store.UsageRecord{
			Queue: id.queue, User: id.user, Start: &timestamppb.Timestamp{Seconds: id.start}, Hours: hours,
			Leased: row.leased.proto(), Used: row.used.proto(), Unmeasured: row.unmeasured.proto(),
		})
	}
	u.unsaved = nil
}
