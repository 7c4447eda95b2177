package token

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/yarn/hadoop"
)

func TestLengthsAreHadoops(t *testing.T) {
	for length, want := range map[int]string{127: "\x7f", 200: "\x8f\xc8", 300: "\x8e\x01\x2c"} {
		if got := appendLength(nil, length); string(got) != want || (&reader{rest: got}).length() != length {
			t.Errorf("%d is written %x", length, got)
		}
	}
}

func TestATokenOpensOnlyAsItsOwnKindUnderItsOwnKey(t *testing.T) {
	issued, id := Master.Issue([]byte("key"), &hadoop.AMRMTokenIdentifierProto{KeyId: new(int32(7))}, ""), new(hadoop.AMRMTokenIdentifierProto)
	if Master.Open([]byte("key"), issued, id) != nil || id.GetKeyId() != 7 || Client.Open([]byte("key"), issued, id) == nil || Master.Open([]byte("other"), issued, id) == nil {
		t.Errorf("got %v", id)
	}
}

func FuzzCredentials(f *testing.F) {
	some := &hadoop.CredentialsProto{Secrets: []*hadoop.CredentialsKVProto{{Alias: new("spark"), Secret: make([]byte, 300)}}}
	Put(some, Client.Issue([]byte("key"), &hadoop.YARNDelegationTokenIdentifierProto{Owner: new("ann")}, "127.0.0.1:8032"))
	newer := bytes.NewBufferString(magic + "\x01")
	if _, err := protodelim.MarshalTo(newer, some); err != nil {
		f.Fatal(err)
	}
	for _, whole := range [][]byte{append(WriteCredentials(some), 0, 0, 0), newer.Bytes()} {
		if read, err := ReadCredentials(whole); err != nil || !proto.Equal(read, some) {
			f.Fatalf("read %v, %v", read, err)
		}
		if _, err := ReadCredentials(whole[:100]); err == nil {
			f.Fatal("half a file passed")
		}
		f.Add(whole)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if read, err := ReadCredentials(data); err == nil {
			written := WriteCredentials(read)
			if again, err := ReadCredentials(written); err != nil || !bytes.Equal(WriteCredentials(again), written) {
				t.Fatalf("%v came back as %v, %v", read, again, err)
			}
		}
	})
}
