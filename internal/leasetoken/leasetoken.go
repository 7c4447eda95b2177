// Package leasetoken makes and checks the tokens with which a client calls a node about one lease.
package leasetoken

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"time"
)

// Lifetime is how long a token opens calls. A call that is open stays open.
const Lifetime = 10 * time.Minute

// Errors of Check.
var (
	ErrInvalid = errors.New("the token is not one for a lease on this node")
	ErrExpired = errors.New("the lease's token has expired; the manager gives a fresh one")
)

// Sign returns a token for a lease on the node that holds key.
func Sign(key []byte, lease string, now time.Time) string {
	claim := strconv.FormatInt(now.Add(Lifetime).Unix(), 10) + "~" + lease
	return signature(key, claim) + "~" + claim
}

// Check returns the lease that a token is for. The time is the manager's.
func Check(key []byte, token string, now time.Time) (lease string, err error) {
	signed, claim, _ := strings.Cut(token, "~")
	if len(key) == 0 || !hmac.Equal([]byte(signed), []byte(signature(key, claim))) {
		return "", ErrInvalid
	}
	expiry, lease, _ := strings.Cut(claim, "~")
	if seconds, err := strconv.ParseInt(expiry, 10, 64); err != nil || now.Unix() > seconds {
		return "", ErrExpired
	}
	return lease, nil
}

func signature(key []byte, claim string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(claim))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}
