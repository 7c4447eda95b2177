// Package audit writes a line of JSON for each call that changes something: who made it, what it named and how it ended.
package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"
	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/sluice-scheduler/sluice/api"
)

const fileMiB, filesKept = 100, 10

// readOnly lists the calls that are left out of the audit log. So a new call is in it until someone decides otherwise.
var readOnly = setOf("GetLease Wait WaitStopped RenewApp Why Logs Download ListLogFiles Status ListQueues ListNodes ListApps ListLeases ListPools ListInstances ListTokens " +
	"ListCopies ListEvents Usage Examine ServerReflectionInfo metrics relay " +
	// This one only fills in what AnnounceFileSet began, and comes thousands of times for one job.
	"PutChunk")

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

type jsonLine struct {
	Time time.Time `json:"time"`
	Call string    `json:"call"`
	// Event is "open" or "end", for a session.
	Event   string         `json:"event,omitempty"`
	User    string         `json:"user,omitempty"`
	Token   string         `json:"token,omitempty"`
	Peer    string         `json:"peer"`
	Named   map[string]any `json:"named,omitempty"`
	Result  map[string]any `json:"result,omitempty"`
	Outcome string         `json:"outcome"`
	// Skipped counts the like refusals since the last line of one.
	Skipped int64 `json:"skipped,omitempty"`
}

// A Log is written by each call's own goroutine.
type Log struct {
	path string
	log  *slog.Logger
	// samplers has a *sampler for each user who has been refused.
	samplers sync.Map

	mu         sync.Mutex
	file       io.Writer
	complaints rate.Sometimes
	lost       int
	// warning is set for good once a line is lost.
	warning atomic.Pointer[string]
}

// Open returns a log that is written to path, or one that covers nothing if path is empty.
func Open(path string, log *slog.Logger) *Log {
	a := &Log{path: path, log: log, complaints: rate.Sometimes{Interval: 10 * time.Second}}
	if path != "" {
		a.write(nil) // So that a bad path is known before the first change.
	}
	return a
}

func (a *Log) open() (io.Writer, error) {
	info, err := os.Lstat(a.path)
	if err == nil && !info.Mode().IsRegular() {
		// Rotation would rename it, be it /dev/stdout or a directory.
		return os.OpenFile(a.path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if err == nil {
		if err := os.Chmod(a.path, 0o600); err != nil {
			return nil, err
		}
	}
	return &lumberjack.Logger{Filename: a.path, MaxSize: fileMiB, MaxBackups: filesKept - 1}, nil
}

func (a *Log) tryWrite(line []byte) error {
	if a.file == nil {
		file, err := a.open()
		if err != nil {
			return err
		}
		a.file = file
	}
	_, err := a.file.Write(line)
	return err
}

func (a *Log) write(line []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.tryWrite(line)
	if err == nil {
		return
	}
	if line != nil {
		a.lost++
	}
	a.warning.Store(new(strings.ToValidUTF8(fmt.Sprintf("the audit log %s could not be written at %s, and has lost %d lines: %v",
		a.path, time.Now().Format(time.RFC3339), a.lost, err), "?")))
	a.complaints.Do(func() {
		a.log.Error("calls go unrecorded: the audit log cannot be written", "path", a.path, "lost", a.lost, "error", err)
	})
}

// Warnings says that lines have been lost, once any has.
func (a *Log) Warnings() []string {
	if warning := a.warning.Load(); warning != nil {
		return []string{*warning}
	}
	return nil
}

// Covers reports whether a method's calls are to be recorded.
func (a *Log) Covers(method string) bool { return a.path != "" && !readOnly[method] }

// An Entry is one call of a method that the log covers.
type Entry struct {
	Method string
	// Event is "open" or "end". Only a session's lines show it.
	Event string
	// Caller is nil for one who has not authenticated.
	Caller        *api.TokenInfo
	Peer          string
	Named, Result map[string]any
	// Only the code of Err is shown, since its message may quote the request.
	Err error
}

// Record writes an entry's line.
func (a *Log) Record(e Entry) { a.record(e, 0) }

// RecordRefusal is Record for refusals that can come in floods. Each user gets a burst of lines and then six a minute,
// as do all unauthenticated callers together.
func (a *Log) RecordRefusal(e Entry) {
	known, found := a.samplers.Load(e.Caller.GetUser())
	if !found {
		known, _ = a.samplers.LoadOrStore(e.Caller.GetUser(), &sampler{pace: rate.NewLimiter(rate.Every(10*time.Second), 100)})
	}
	if s := known.(*sampler); s.pace.Allow() {
		a.record(e, s.skipped.Swap(0))
	} else {
		s.skipped.Add(1)
	}
}

func (a *Log) record(e Entry, skipped int64) {
	line := jsonLine{
		Time: time.Now().UTC(), Call: clip(e.Method), User: e.Caller.GetUser(), Token: e.Caller.GetId(), Peer: e.Peer,
		Named: e.Named, Result: e.Result, Outcome: "ok", Skipped: skipped,
	}
	if line.Call == "Session" {
		line.Event = e.Event
	}
	if e.Err != nil {
		line.Outcome = codeOf(e.Err).String()
	}
	text, _ := json.Marshal(line) // It has only texts and numbers.
	a.write(append(text, '\n'))
}

func codeOf(err error) connect.Code {
	if code := connect.CodeOf(err); code != connect.CodeUnknown || !errors.Is(err, context.Canceled) {
		return code
	}
	return connect.CodeCanceled
}

// A sampler thins out the lines of one user's refusals.
type sampler struct {
	pace    *rate.Limiter
	skipped atomic.Int64
}
