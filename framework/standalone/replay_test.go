package standalone

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
)

// line is one line of a transcript; see testdata/README.md.
type line struct {
	Ms                   int
	From, To, Note, Body string
	Call, Event          json.RawMessage
	Environment, Headers map[string]string
	Status               int
	Closed, Exited       bool
	ZooKeeper, Data      string
	place                string
}

func readTranscript(t *testing.T, number string) []line {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join("testdata", number+"-*.jsonl"))
	check(t, err)
	equal(t, "transcripts numbered "+number, len(paths), 1)
	data, err := os.ReadFile(paths[0])
	check(t, err)
	var lines []line
	for text := range bytes.Lines(bytes.ReplaceAll(data, []byte("./executor"), []byte(idleExecutor))) {
		l := line{place: fmt.Sprintf("%s:%d", paths[0], len(lines)+1)}
		check(t, json.Unmarshal(text, &l))
		lines = append(lines, l)
	}
	return lines
}

// continuous joins transcripts on one clock. The recorder logged some calls after their effects: an executor's
// update moves ahead of the first event with its uuid, and a takeover or an operator's call ahead of the error
// or the RESCIND that it caused.
func continuous(t *testing.T, transcripts ...[]line) (all []line) {
	for _, lines := range transcripts {
		start := 0
		if len(all) > 0 {
			start = all[len(all)-1].Ms
		}
		for _, l := range lines {
			l.Ms += start
			at, effect := len(all), text(decode(t, l.Call), "update", "status", "uuid")
			if l.From == "successor" && l.Status == http.StatusOK && strings.Contains(l.place, "failover") {
				effect = "Framework failed over"
			}
			first := slices.IndexFunc(all, func(earlier line) bool { return bytes.Contains(earlier.Event, []byte(effect)) })
			if l.From == "operator" && bytes.Contains(all[at-1].Event, []byte(`"RESCIND"`)) {
				effect, first = "RESCIND", at-1
			}
			if effect != "" && first >= 0 {
				at, l.Ms = first, all[first].Ms
			}
			all = slices.Insert(all, at, l)
		}
	}
	return all
}

func decode(t *testing.T, data []byte) (value any) {
	t.Helper()
	if data != nil {
		check(t, json.Unmarshal(data, &value))
	}
	return value
}

func text(value any, path ...string) string {
	for _, key := range path {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	s, _ := value.(string)
	return s
}

// replay plays the scheduler's and the executor's parts, and compares each answer and event with what Mesos sent.
type replay struct {
	*testCluster
	peers     map[string]*peer
	ids       map[string]string // from recorded to live
	ms        int
	lastCall  string // by a scheduler
	lastEvent map[*peer]string
	pid       int
}

func newReplay(t *testing.T) *replay {
	tc := startCluster(t, Config{Masters: 3, Agents: []Agent{{
		Hostname: "localhost", Resources: "cpus:6;cpus(batch):2;mem:3072;disk:1024;ports:[31000-31099]", Attributes: "rack:r1;ssd:1",
	}}})
	tc.mu.Lock()
	defer tc.mu.Unlock()
	tc.tick.Stop() // its phase comes from the transcript
	return &replay{testCluster: tc, peers: map[string]*peer{}, ids: map[string]string{}, lastEvent: map[*peer]string{}}
}

func TestReplayFromSubscribeToTeardown(t *testing.T) {
	var transcripts [][]line
	for number := 1; number <= 11; number++ {
		transcripts = append(transcripts, readTranscript(t, fmt.Sprintf("%02d", number)))
	}
	newReplay(t).play(continuous(t, transcripts...))
}

func TestReplayThreeMasters(t *testing.T) {
	lines := readTranscript(t, "12")
	// Mesos's first heartbeat races with its first offer, and here it lost.
	offer := slices.IndexFunc(lines, func(l line) bool { return bytes.Contains(l.Event, []byte(`"OFFERS"`)) })
	lines[offer], lines[offer+1] = lines[offer+1], lines[offer]
	r := newReplay(t)
	r.ids["127.0.0.1:5050"] = r.Addr()
	r.play(continuous(t, lines))
}

func (r *replay) play(lines []line) {
	place := ""
	defer func() {
		if r.t.Failed() {
			r.t.Log("at", place)
		}
	}()
	for i, l := range lines {
		place = l.place
		r.passTime(l)
		switch {
		case l.Data != "":
			r.expectLeaderInfo(l)
		case l.From == "operator":
			status, body := r.masterPeer("probe", "/api/v1", mediaJSON).post([]byte(r.live(string(l.Call))))
			equal(r.t, "answer", fmt.Sprint(status, body), fmt.Sprint(l.Status, l.Body))
			r.lastCall = text(decode(r.t, l.Call), "type")
		case l.Status == http.StatusUnauthorized, l.Status == http.StatusTemporaryRedirect:
			r.expectFollowerToRefuse(l)
		case l.Call != nil:
			r.call(l, lines[i+1:])
		case l.Event != nil:
			r.expectEvent(l)
		case l.Environment != nil:
			r.expectExecutor(l.Environment)
		case l.Closed:
			r.expectClosed(r.peers[l.To])
			if l.To == "scheduler" { // later files call the successor by this name
				r.peers[l.To] = r.peers["successor"]
			}
		case l.Exited:
			eventually(r.t, "the executor exits", func() bool { return !alive(r.pid) })
		case l.Note == "the agent is killed and started again":
			check(r.t, r.RestartAgent("localhost", 250*time.Millisecond))
		case l.Note == "the leading master is killed":
			r.FailOverMaster(3*time.Second, 840*time.Millisecond)
		case l.Note == "the executor is killed", strings.HasSuffix(l.Note, "the executor exits by itself"):
			equal(r.t, "executors killed", r.KillExecutor("localhost"), 1)
		}
	}
}

// passTime moves the clock to a line. An offer that no call caused marks a tick, and there was one every second
// before it. Those during a silence must bring nothing.
func (r *replay) passTime(l line) {
	onTick := text(decode(r.t, l.Event), "type") == "OFFERS" && !slices.Contains([]string{"REVIVE", "SUBSCRIBE", "UPDATE_MAINTENANCE_SCHEDULE"}, r.lastCall) && !r.awaitingAgent()
	const driftMs = 50 // recorded ticks are a little more than a second apart
	for back := (l.Ms - r.ms - driftMs) / 1000; back >= 0; back-- {
		to := l.Ms - 1000*back
		r.clock.advance(time.Duration(to-r.ms) * time.Millisecond)
		r.ms = to
		if back > 0 || onTick {
			r.mu.Lock()
			before := r.offersMade
			r.allocate()
			made := r.offersMade - before
			r.mu.Unlock()
			equal(r.t, "this tick made an offer", made > 0, back == 0)
		}
	}
}

// awaitingAgent says that the next offer comes with the agent's return to a new leader.
func (r *replay) awaitingAgent() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.agents[0].awaited
}

func (r *replay) expectLeaderInfo(l line) {
	info, err := r.LeaderInfo()
	check(r.t, err)
	got, want := decode(r.t, info).(map[string]any), decode(r.t, []byte(r.live(l.Data))).(map[string]any)
	for _, field := range []string{"address", "hostname", "ip", "pid"} {
		equal(r.t, "difference", r.compare(field, got[field], want[field]), "")
	}
}

func (r *replay) expectFollowerToRefuse(l line) {
	request, err := http.NewRequest(http.MethodPost, "http://"+r.Masters()[2]+"/api/v1/scheduler", bytes.NewReader(l.Call))
	check(r.t, err)
	if l.Status != http.StatusUnauthorized {
		request.SetBasicAuth(r.Credential())
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	check(r.t, err)
	check(r.t, response.Body.Close())
	equal(r.t, "answer", fmt.Sprint(response.StatusCode, response.Header.Get("Location")), fmt.Sprint(l.Status, r.live(l.Headers["Location"])))
}

func (r *replay) live(recorded string) string {
	// Longer ids go first, since offer 1's is a prefix of offer 10's.
	var pairs []string
	for _, id := range slices.SortedFunc(maps.Keys(r.ids), func(a, b string) int { return len(b) - len(a) }) {
		pairs = append(pairs, id, r.ids[id])
	}
	return strings.NewReplacer(pairs...).Replace(recorded)
}

func (r *replay) call(l line, rest []line) {
	callType, p := text(decode(r.t, l.Call), "type"), r.peers[l.From]
	if l.From != "executor" && callType == "SUBSCRIBE" {
		p = r.masterPeer("probe", "/api/v1/scheduler", mediaJSON)
		r.peers[l.From] = p
	}
	wantStatus, wantBody := cmp.Or(l.Status, http.StatusAccepted), ""
	switch {
	case callType == "SUBSCRIBE":
		wantStatus = http.StatusOK
	case len(rest) > 0 && rest[0].To == l.From && rest[0].Status != 0:
		// The transcript does not show request headers, but the refusal tells which stream id was sent.
		wantStatus, wantBody = rest[0].Status, r.live(rest[0].Body)
		p = r.masterPeer("probe", "/api/v1/scheduler", mediaJSON)
		if quoted := strings.Split(wantBody, "'")[1]; uuid.Validate(quoted) == nil {
			p.header.Set(streamIDHeader, quoted)
		}
	}
	status, body := p.post([]byte(r.live(string(l.Call))))
	equal(r.t, "answer", fmt.Sprint(status, body), fmt.Sprint(wantStatus, wantBody))
	if l.From == "scheduler" || l.From == "successor" {
		r.lastCall = callType
	}
	if id := l.Headers[streamIDHeader]; id != "" {
		r.ids[id] = p.header.Get(streamIDHeader)
	}
}

// nextEvent skips periodic heartbeats, whose phase is lost between files. It returns nil at the end of the stream.
func (r *replay) nextEvent(p *peer) any {
	for {
		event := decode(r.t, p.record())
		if text(event, "type") != "HEARTBEAT" || r.lastEvent[p] == "SUBSCRIBED" {
			r.lastEvent[p] = text(event, "type")
			return event
		}
	}
}

func (r *replay) expectEvent(l line) {
	want, p := decode(r.t, l.Event), r.peers[l.To]
	if text(want, "type") == "HEARTBEAT" && r.lastEvent[p] != "SUBSCRIBED" {
		return
	}
	got := r.nextEvent(p)
	if difference := r.compare("", got, want); difference != "" {
		r.t.Fatalf("%s\n got %v\nwant %v", difference, got, want)
	}
}

func (r *replay) expectClosed(p *peer) {
	if event := r.nextEvent(p); event != nil {
		r.t.Fatalf("got %v, want the stream to close", event)
	}
}

func (r *replay) expectExecutor(recorded map[string]string) {
	e := r.awaitExecutor(mediaJSON)
	r.peers["executor"] = e.peer
	r.ids["/WORK_DIR"], r.ids["127.0.0.1:5051"] = r.cfg.Dir, address(r.agents[0].port())
	r.ids[filepath.Base(recorded["MESOS_SANDBOX"])] = filepath.Base(e.env["MESOS_SANDBOX"])
	for name, value := range recorded {
		if strings.HasPrefix(name, "MESOS_") {
			equal(r.t, name, e.env[name], r.live(value))
		}
	}
}

// compare returns the first difference between two JSON values. It learns ids on first sight, and holds them after.
func (r *replay) compare(key string, got, want any) string {
	if (got == nil) != (want == nil) {
		return fmt.Sprintf("%s: got %v, want %v", key, got, want)
	}
	switch key {
	case "executor_pid":
		r.pid = int(got.(float64))
		return ""
	case "timestamp", "port", "master_info":
		return ""
	case "message":
		got, want = gist(got.(string)), gist(r.live(want.(string)))
	case "resources":
		got, want = inOrder(got.([]any)), inOrder(want.([]any))
	}
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for _, field := range slices.Concat(slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(object))) {
			if difference := r.compare(field, object[field], want[field]); difference != "" {
				return difference
			}
		}
	case []any:
		list, _ := got.([]any)
		if len(list) != len(want) {
			return fmt.Sprintf("%s: got %d items, want %d", key, len(list), len(want))
		}
		for i := range want {
			if difference := r.compare("", list[i], want[i]); difference != "" {
				return difference
			}
		}
	default:
		if id, _ := want.(string); key == "uuid" || key == "value" && uuid.Validate(id[:min(36, len(id))]) == nil {
			if r.ids[id] == "" && !slices.Contains(slices.Collect(maps.Values(r.ids)), got.(string)) {
				r.ids[id] = got.(string)
			}
			want = r.ids[id]
		}
		if got != want {
			return fmt.Sprintf("%s: got %v, want %v", key, got, want)
		}
	}
	return ""
}

// gist drops from a message the parts that are formatted differently here: listings of resources and messages, and
// the quoting of a bad role.
func gist(message string) string {
	message, _, _ = strings.Cut(message, "\n")
	if strings.HasPrefix(message, "Total resources") && strings.Contains(message, "is more than available") {
		return "more than available"
	}
	return strings.ToLower(strings.ReplaceAll(message, `"`, "'"))
}

func inOrder(list []any) []any {
	return slices.SortedFunc(slices.Values(list), func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
}
