// Command apiref turns the API's descriptors, with their comments, into the reference page. It is a filter.
package main

import (
	"errors"
	"io"
	"log"
	"os"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

func main() {
	files, err := readFiles(os.Stdin)
	if err == nil {
		_, err = os.Stdout.WriteString(render(files))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// readFiles returns the files under api/ of a FileDescriptorSet.
func readFiles(input io.Reader) (files []protoreflect.FileDescriptor, err error) {
	data, err := io.ReadAll(input)
	if err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(data, &set); err != nil {
		return nil, err
	}
	registry, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, err
	}
	for file := range registry.RangeFiles {
		if strings.HasPrefix(file.Path(), "api/") {
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		return nil, errors.New("the input has no file of the API; it should come from protoc --descriptor_set_out")
	}
	return files, nil
}
