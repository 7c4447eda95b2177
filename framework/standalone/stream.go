package standalone

import (
	"net/http"
	"sync"

	"github.com/gogo/protobuf/proto"
	"github.com/google/uuid"
	"github.com/mesos/mesos-go/api/v1/lib/recordio"

	"github.com/sluice-scheduler/sluice/internal/mailbox"
)

// maxBacklog is how many events may wait for a subscriber before it loses its stream.
const maxBacklog = 1 << 18

// stream carries events to one subscriber. They are encoded off the lock, so a sent event must never change.
// A nil stream stands for a subscriber that is away, and drops what it is sent.
type stream struct {
	id     string
	media  mediaType
	events *mailbox.Mailbox[proto.Message]
	ended  chan struct{}
	once   sync.Once
}

func newStream(media mediaType) *stream {
	return &stream{id: uuid.NewString(), media: media, events: mailbox.New[proto.Message](), ended: make(chan struct{})}
}

func (s *stream) send(event proto.Message) {
	if s != nil && s.events.Put(event) > maxBacklog {
		s.end()
	}
}

// end closes the stream after the events already sent.
func (s *stream) end() {
	if s != nil {
		s.once.Do(func() { close(s.ended) })
	}
}

// serve writes events as RecordIO until either side ends the stream.
func (s *stream) serve(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", string(s.media))
	records, response := recordio.NewWriter(w), http.NewResponseController(w)
	var batch []proto.Message
	for last := false; !last; {
		select {
		case <-r.Context().Done():
			return nil
		case <-s.ended:
			last = true
		case <-s.events.Ready():
		}
		batch = s.events.Take(batch)
		for _, event := range batch {
			record, err := s.media.marshal(event)
			if err != nil {
				return err
			}
			if err := records.WriteFrame(record); err != nil {
				return err
			}
		}
		if err := response.Flush(); err != nil {
			return err
		}
	}
	return nil
}
