package rm

import (
	"compress/gzip"
	"fmt"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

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
	if len(data) > maxMessageBytes && countParts(data, into.ProtoReflect().Descriptor()) > maxMessageParts {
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

// boundedGzip stops inflating just past a limit. Connect would go on, to say by how much it was passed.
func boundedGzip(most int) connect.HandlerOption {
	return connect.WithCompression("gzip",
		func() connect.Decompressor { return &inflater{most: int64(most)} },
		func() connect.Compressor { return gzip.NewWriter(io.Discard) })
}

type inflater struct {
	gzip.Reader
	most, done int64
}

func (i *inflater) Reset(from io.Reader) error {
	i.done = 0
	return i.Reader.Reset(from)
}

func (i *inflater) Read(p []byte) (int, error) {
	if i.done > i.most {
		return 0, fmt.Errorf("it inflates to more than %d bytes", i.most)
	}
	count, err := i.Reader.Read(p)
	i.done += int64(count)
	return count, err
}
