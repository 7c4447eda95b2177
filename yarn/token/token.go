// Package token makes and checks Hadoop's tokens, and reads and writes the files that hold them.
package token

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/yarn/hadoop"
)

// Kind says what a token opens.
type Kind string

// The kinds. Those of nodes and containers are signed with the node's key, and the others with the cluster's.
const (
	Client    Kind = "RM_DELEGATION_TOKEN"
	Master    Kind = "YARN_AM_RM_TOKEN"
	Node      Kind = "NMToken"
	Container Kind = "ContainerToken"
)

// leaseTag starts the allocation tag by which a container's token names its lease.
const leaseTag = "sluice-lease="

// Password returns what proves an identifier. Nothing is stored: whoever has the key works it out again.
func (k Kind) Password(key, identifier []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(k + "\x00"))
	mac.Write(identifier)
	return mac.Sum(nil)
}

// Issue signs an identifier.
func (k Kind) Issue(key []byte, identifier proto.Message, service string) *hadoop.TokenProto {
	encoded, _ := proto.Marshal(identifier) // No identifier has a required field, and proto2 strings may be any bytes.
	return &hadoop.TokenProto{Kind: new(string(k)), Service: &service, Identifier: encoded, Password: k.Password(key, encoded)}
}

// Open checks a whole token, and reads its identifier.
func (k Kind) Open(key []byte, t *hadoop.TokenProto, identifier proto.Message) error {
	if len(key) == 0 || !hmac.Equal(t.GetPassword(), k.Password(key, t.GetIdentifier())) {
		return errors.New("the " + string(k) + " is not one that this cluster issued for this place")
	}
	return proto.Unmarshal(t.GetIdentifier(), identifier)
}

// NameLease writes a container's lease into its token.
func NameLease(identifier *hadoop.ContainerTokenIdentifierProto, lease string) {
	identifier.AllocationTags = []string{leaseTag + lease}
}

// LeaseOf reads what NameLease wrote.
func LeaseOf(identifier *hadoop.ContainerTokenIdentifierProto) string {
	return strings.TrimPrefix(strings.Join(identifier.GetAllocationTags(), ""), leaseTag)
}
