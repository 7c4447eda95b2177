package token

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/sluice-scheduler/sluice/yarn/hadoop"
)

const magic = "HDTS"

var errCutShort = errors.New("the credentials are cut short")

// ReadCredentials reads either version of Hadoop's token file. Nothing at all reads as no tokens, and padding is ignored.
func ReadCredentials(data []byte) (*hadoop.CredentialsProto, error) {
	credentials := new(hadoop.CredentialsProto)
	rest, found := bytes.CutPrefix(data, []byte(magic))
	switch {
	case len(data) == 0:
		return credentials, nil
	case !found || len(rest) == 0:
		return nil, errors.New("these are not Hadoop credentials, which begin with " + magic)
	case rest[0] == 1:
		options := protodelim.UnmarshalOptions{MaxSize: int64(len(rest))}
		if err := options.UnmarshalFrom(bytes.NewReader(rest[1:]), credentials); err != nil {
			return nil, fmt.Errorf("the credentials cannot be read: %w", err)
		}
		return credentials, nil
	case rest[0] != 0:
		return nil, fmt.Errorf("the credentials have version %d; only 0 and 1 are known", rest[0])
	}
	r := reader{rest: rest[1:]}
	for left := r.length(); left > 0 && r.err == nil; left-- {
		credentials.Tokens = append(credentials.Tokens, &hadoop.CredentialsKVProto{
			Alias: r.text(), Token: &hadoop.TokenProto{Identifier: r.bytes(), Password: r.bytes(), Kind: r.text(), Service: r.text()},
		})
	}
	for left := r.length(); left > 0 && r.err == nil; left-- {
		credentials.Secrets = append(credentials.Secrets, &hadoop.CredentialsKVProto{Alias: r.text(), Secret: r.bytes()})
	}
	if r.err != nil {
		return nil, r.err
	}
	return credentials, nil
}

// WriteCredentials writes version 0, which every Hadoop reads.
func WriteCredentials(credentials *hadoop.CredentialsProto) []byte {
	data := appendLength([]byte(magic+"\x00"), len(credentials.GetTokens()))
	for _, entry := range credentials.GetTokens() {
		t := entry.GetToken()
		data = appendFields(data, []byte(entry.GetAlias()), t.GetIdentifier(), t.GetPassword(), []byte(t.GetKind()), []byte(t.GetService()))
	}
	data = appendLength(data, len(credentials.GetSecrets()))
	for _, entry := range credentials.GetSecrets() {
		data = appendFields(data, []byte(entry.GetAlias()), entry.GetSecret())
	}
	return data
}

// Put adds a token in place of any of its kind.
func Put(credentials *hadoop.CredentialsProto, t *hadoop.TokenProto) {
	credentials.Tokens = slices.DeleteFunc(credentials.GetTokens(), func(entry *hadoop.CredentialsKVProto) bool { return entry.GetToken().GetKind() == t.GetKind() })
	credentials.Tokens = append(credentials.Tokens, &hadoop.CredentialsKVProto{Alias: t.Kind, Token: t})
}

// Hadoop writes a length below 128 as one byte. A longer one is a byte that counts down from this, and that many more.
const longLength = 0x90

func appendLength(data []byte, length int) []byte {
	if length < 128 {
		return append(data, byte(length))
	}
	size := (bits.Len(uint(length)) + 7) / 8
	data = append(data, byte(longLength-size))
	for size--; size >= 0; size-- {
		data = append(data, byte(length>>(8*size)))
	}
	return data
}

func appendFields(data []byte, fields ...[]byte) []byte {
	for _, field := range fields {
		data = append(appendLength(data, len(field)), field...)
	}
	return data
}

// reader yields nothing once it has failed.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) take(count int) []byte {
	if r.err == nil && count > len(r.rest) {
		r.err = errCutShort
	}
	if r.err != nil {
		return nil
	}
	taken := r.rest[:count:count]
	r.rest = r.rest[count:]
	return taken
}

func (r *reader) length() (length int) {
	first := r.take(1)
	switch {
	case first == nil:
		return 0
	case first[0] < 128:
		return int(first[0])
	case first[0] >= longLength || first[0] < longLength-4:
		r.err = errors.New("the credentials have a length that is negative or too large")
	}
	for _, b := range r.take(longLength - int(first[0])) {
		length = length<<8 | int(b)
	}
	return length
}

func (r *reader) bytes() []byte { return r.take(r.length()) }

func (r *reader) text() *string { return new(string(r.bytes())) }
