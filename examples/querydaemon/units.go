//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/client"
)

// burst is how much unused time a thread may make up for: the kernel's own period for CPU quotas.
const burst = 100 * time.Millisecond

// prepare runs once for each unit, so that no query waits for the node or the kernel.
func prepare(ctx context.Context, lease *client.Lease) (io.Closer, error) {
	// A memory unit gets a thread too, which only sleeps: attaching is what raises the limit of the daemon's own lease.
	t, err := attachThread(ctx, lease)
	if err != nil || lease.Size().MemMiB == 0 {
		return t, err
	}
	memory, err := unix.Mmap(-1, 0, int(lease.Size().MemMiB<<20), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return &arena{t, memory}, nil
}

// thread is attached to one unit for as long as the lender holds it. It works only for the query that has that unit.
type thread struct {
	id       int
	milliCPU int64
	jobs     chan func()
	detached chan error

	used     time.Duration // CPU time, as of the last pace.
	paidUpTo time.Time
}

func attachThread(ctx context.Context, lease *client.Lease) (*thread, error) {
	here := lease.Local()
	t := &thread{milliCPU: lease.Size().MilliCPU, jobs: make(chan func()), detached: make(chan error, 1)}
	attached := make(chan struct{})
	go func() {
		t.detached <- here.Run(ctx, func() {
			t.id, t.used = unix.Gettid(), threadTime()
			close(attached)
			for job := range t.jobs {
				job()
			}
		})
	}()
	select {
	case <-attached:
		return t, nil
	case err := <-t.detached:
		return nil, err
	}
}

func (t *thread) Close() error {
	close(t.jobs)
	return <-t.detached
}

// pace, called on the thread, sleeps until its unit has paid for the CPU time that it has used.
// In an enlarged lease the kernel limits only the sum, and a busy thread would spend other queues' idle units.
func (t *thread) pace() {
	if oldest := time.Now().Add(-burst); t.paidUpTo.Before(oldest) {
		t.paidUpTo = oldest
	}
	used := threadTime()
	t.paidUpTo, t.used = t.paidUpTo.Add((used-t.used)*1000/time.Duration(t.milliCPU)), used
	time.Sleep(time.Until(t.paidUpTo))
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // Every Linux has this clock.
	return time.Duration(now.Nano())
}

// arena is a memory unit's memory. It is outside Go's heap, so that it is really gone before the unit is.
type arena struct {
	*thread
	memory []byte
}

func (a *arena) words() []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(a.memory))), len(a.memory)/8)
}

// wipe frees the memory, which then reads as zeros.
func (a *arena) wipe() error { return unix.Madvise(a.memory, unix.MADV_DONTNEED) }

func (a *arena) Close() error { return errors.Join(unix.Munmap(a.memory), a.thread.Close()) }
