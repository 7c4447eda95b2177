package client

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
)

func TestTheFloodCodecReadsAsProtobufDoes(t *testing.T) {
	for _, size := range []int{0, 1, leastFlood - 1, leastFlood, mostFlood, mostFlood + 1} {
		data := make([]byte, size)
		for i := range data {
			data[i] = byte(i % 251)
		}
		for _, output := range []*api.Output{{Stdout: data}, {Stderr: data}, {Stdout: data, Dropped: 1}} {
			want, got := &api.ExecResponse{Step: &api.ExecResponse_Output{Output: output}}, new(api.ExecResponse)
			wire, err := floodCodec{}.Marshal(want)
			if err == nil {
				err = floodCodec{}.Unmarshal(wire, got)
			}
			if (floodCodec{}).Unmarshal(wire[:len(wire)-1], new(api.ExecResponse)) == nil {
				t.Errorf("%d bytes were read, though cut short", size)
			}
			if clear(wire); err != nil || !proto.Equal(got, want) {
				t.Errorf("%d bytes were read wrongly: %v", size, err)
			}
			recycle(got.GetOutput())
		}
	}
}
