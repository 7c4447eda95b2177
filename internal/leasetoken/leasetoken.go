// Package leasetoken makes and checks the tokens with which a client calls a node about one lease.
package leasetoken

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"hash"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Lifetime is how long a token opens calls. A call that is open stays open.
const Lifetime = 10 * time.Minute

// Errors of Check.
var (
	ErrInvalid = errors.New("the token is not one for a lease on this node")
	ErrExpired = errors.New("the lease's token has expired; the manager gives a fresh one")
)

// Signer makes the tokens of one node, whose key it has already hashed. It is safe for concurrent use.
type Signer struct {
	mu  sync.Mutex
	mac hash.Hash
}

// NewSigner returns a Signer for the node that holds key.
func NewSigner(key []byte) *Signer { return &Signer{mac: hmac.New(sha256.New, key)} }

// Sign returns a token for a lease.
func (s *Signer) Sign(lease string, now time.Time) string {
	claim := strconv.AppendInt(make([]byte, 0, 128), now.Add(Lifetime).Unix(), 10)
	claim = append(append(claim, '~'), lease...)
	return s.signature(claim) + "~" + string(claim)
}

// Check returns the lease that a token is for. The time is the manager's.
func Check(key []byte, token string, now time.Time) (lease string, err error) {
	signed, claim, _ := strings.Cut(token, "~")
	if len(key) == 0 || !hmac.Equal([]byte(signed), []byte(NewSigner(key).signature([]byte(claim)))) {
		return "", ErrInvalid
	}
	expiry, lease, _ := strings.Cut(claim, "~")
	if seconds, err := strconv.ParseInt(expiry, 10, 64); err != nil || now.Unix() > seconds {
		return "", ErrExpired
	}
	return lease, nil
}

func (s *Signer) signature(claim []byte) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mac.Reset()
	s.mac.Write(claim)
	return base64.RawURLEncoding.EncodeToString(s.mac.Sum(claim[len(claim):]))
}
