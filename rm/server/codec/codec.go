// Package codec reads users' messages without letting a small request take much memory.
package codec

import (
	"compress/gzip"
	"fmt"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// docs/reference/limits.md states these.
const (
	// MaxMessageBytes bounds a user's message, except on a session.
	MaxMessageBytes = 4 << 20
	// maxMessageParts is above the number of leases that fit in a session's largest hello.
	maxMessageParts = 2 << 20
)

// Bounded replaces Connect's codecs by ones that refuse a message of too many parts, and keep no unknown field.
// With strictJSON, an unknown field in JSON is an error.
func Bounded(strictJSON bool) connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithCodec(boundedProto{}),
		connect.WithCodec(jsonCodec{"json", strictJSON}), connect.WithCodec(jsonCodec{"json; charset=utf-8", strictJSON}))
}

var errTooManyParts = fmt.Errorf("the message has more than %d parts, which is the limit", maxMessageParts)

// boundedProto is Connect's binary codec, for messages that may not swell. Two bytes can stand for a struct of hundreds,
// and unknown fields would be stored along with a job.
type boundedProto struct{}

func (boundedProto) Name() string { return "proto" }

func (c boundedProto) Marshal(message any) ([]byte, error) { return c.MarshalAppend(nil, message) }

func (boundedProto) MarshalAppend(to []byte, message any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(to, message.(proto.Message))
}

func (boundedProto) Unmarshal(data []byte, message any) error {
	into := message.(proto.Message)
	if len(data) > MaxMessageBytes && countParts(data, into.ProtoReflect().Descriptor()) > maxMessageParts {
		return errTooManyParts
	}
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, into)
}

// countParts counts the messages nested in one, as far as it is well formed. No type that users send contains itself.
func countParts(data []byte, of protoreflect.MessageDescriptor) (parts int) {
	for {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return parts
		}
		if field := of.Fields().ByNumber(number); field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(data)
			nested, _ := protowire.ConsumeBytes(data[tagSize:])
			parts += 1 + countParts(nested, field.Message())
		}
		data = data[size:]
	}
}

// Limit bounds a message's size, and stops inflating it just past that. Connect would go on, to say by how much it was passed.
func Limit(maxBytes int) connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithReadMaxBytes(maxBytes), connect.WithCompression("gzip",
		func() connect.Decompressor { return &inflater{limit: int64(maxBytes)} },
		func() connect.Compressor { return gzip.NewWriter(io.Discard) }))
}

type inflater struct {
	gzip.Reader
	limit, done int64
}

func (i *inflater) Reset(from io.Reader) error {
	i.done = 0
	return i.Reader.Reset(from)
}

func (i *inflater) Read(p []byte) (int, error) {
	if i.done > i.limit {
		return 0, fmt.Errorf("it inflates to more than %d bytes", i.limit)
	}
	count, err := i.Reader.Read(p)
	i.done += int64(count)
	return count, err
}
