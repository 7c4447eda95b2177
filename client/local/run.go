package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

// detachTimeout bounds the detach that follows a Run, whose context may be over by then.
const detachTimeout = 10 * time.Second

// Run calls work on a thread that is attached to the lease meanwhile, and returns when work has. Goroutines that
// work starts run on other threads. An error means that work was not called; its panic is raised again here.
//
// Nothing interrupts work: if the lease ends first, it goes on outside. [Lease.Watch] tells when to stop.
func (l *Lease) Run(ctx context.Context, work func()) error {
	if runtime.GOOS != "linux" {
		return errors.New("only Linux has nodes to attach a thread to")
	}
	t := newThread()
	// Unless the node says that the thread is detached, it may not be, and must serve no other goroutine.
	detached := false
	defer func() { t.release <- detached }()
	if _, err := l.AttachThread(ctx, 0, t.id); err != nil {
		return err
	}
	t.work <- work
	outcome := <-t.done

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), detachTimeout)
	defer cancel()
	detached = l.DetachThread(ctx, 0, t.id) == nil
	switch {
	case outcome.panicked != nil:
		panic(outcome.panicked)
	case !outcome.returned:
		runtime.Goexit()
	}
	return nil
}

// thread is a goroutine that has a thread to itself.
type thread struct {
	id   int
	work chan func()
	done chan outcome
	// release says whether the thread may go back to Go's scheduler. Otherwise it exits.
	release chan bool
}

type outcome struct {
	returned bool
	panicked error
}

func newThread() *thread {
	ready := make(chan *thread)
	go func() {
		runtime.LockOSThread()
		if threadID() == os.Getpid() {
			// The main thread stands for the whole process, and cannot exit. Holding it makes the next try get another.
			defer runtime.UnlockOSThread()
			ready <- newThread()
			return
		}
		t := &thread{id: threadID(), work: make(chan func()), done: make(chan outcome), release: make(chan bool)}
		ready <- t
		t.serve()
	}()
	return <-ready
}

func (t *thread) serve() {
	select {
	case <-t.release:
	case work := <-t.work:
		var result outcome
		defer func() {
			switch value := recover().(type) {
			case nil:
			case error:
				result.panicked = fmt.Errorf("%w\n\n%s", value, debug.Stack())
			default:
				result.panicked = fmt.Errorf("%v\n\n%s", value, debug.Stack())
			}
			t.done <- result
			if <-t.release {
				runtime.UnlockOSThread()
			}
		}()
		work()
		result.returned = true
	}
}
