package client

import (
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
)

// A piece of output of leastFlood to mostFlood bytes goes into a buffer that is used again. A new one for each
// would be a third of the client's work.
const leastFlood, mostFlood = 32 << 10, 256 << 10

// These are the numbers of ExecResponse.output and Output.stdout.
const outputField, stdoutField = 2, 1

var floodBuffers = sync.Pool{New: func() any { return new([mostFlood]byte) }}

// floodCodec is Connect's binary codec, but for a command's standard output, which the receiver must recycle.
type floodCodec struct{}

func (floodCodec) Name() string { return "proto" }

func (floodCodec) Marshal(message any) ([]byte, error) { return proto.Marshal(message.(proto.Message)) }

func (floodCodec) Unmarshal(data []byte, message any) error {
	response, isExec := message.(*api.ExecResponse)
	stdout := soleField(soleField(data, outputField), stdoutField)
	if !isExec || len(stdout) < leastFlood || len(stdout) > mostFlood {
		return proto.Unmarshal(data, message.(proto.Message))
	}
	buffer := floodBuffers.Get().(*[mostFlood]byte)
	response.Step = &api.ExecResponse_Output{Output: &api.Output{Stdout: append(buffer[:0], stdout...)}}
	return nil
}

// soleField returns the bytes of a message's field, or nil unless that is all of the message.
func soleField(message []byte, wanted protowire.Number) []byte {
	number, kind, tagSize := protowire.ConsumeTag(message)
	if number != wanted || kind != protowire.BytesType {
		return nil
	}
	if value, size := protowire.ConsumeBytes(message[tagSize:]); tagSize+size == len(message) {
		return value
	}
	return nil
}

func recycle(output *api.Output) {
	if stdout := output.GetStdout(); cap(stdout) == mostFlood {
		floodBuffers.Put((*[mostFlood]byte)(stdout[:mostFlood]))
	}
}
