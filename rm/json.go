package rm

import (
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// strictJSON is Connect's JSON codec, but a misspelt field is an error and not a silent zero.
type strictJSON struct{ name string }

func (c strictJSON) Name() string { return c.name }

func (strictJSON) Marshal(message any) ([]byte, error) {
	return protojson.Marshal(message.(proto.Message))
}

func (strictJSON) Unmarshal(data []byte, message any) error {
	if len(data) == 0 {
		return nil
	}
	return protojson.Unmarshal(data, message.(proto.Message))
}
