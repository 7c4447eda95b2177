package leasetoken

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func FuzzLeaseToken(f *testing.F) {
	key, now := []byte("key"), time.Unix(1_800_000_000, 0)
	f.Add("app.1.0", NewSigner(key).Sign("app.1.0", now))
	f.Add("a~b", NewSigner([]byte("other")).Sign("a~b", now))
	f.Add("", "~~")
	f.Fuzz(func(t *testing.T, lease, forged string) {
		token := NewSigner(key).Sign(lease, now)
		if got, err := NewSigner(key).Check(token, now.Add(Lifetime)); got != lease || err != nil {
			t.Errorf("the token for %q is for %q, %v", lease, got, err)
		}
		if _, err := NewSigner(key).Check(token, now.Add(Lifetime+time.Second)); !errors.Is(err, ErrExpired) {
			t.Errorf("past its time: %v", err)
		}
		if got, err := NewSigner(key).Check(forged, now); err == nil && forged != NewSigner(key).Sign(got, now) {
			t.Errorf("%q passed for %q", forged, got)
		}
	})
}

func FuzzDelegation(f *testing.F) {
	for _, seed := range []string{"d~app.1.0~id~secret", "d~~~", "d~a~b", "e~a~b~c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		lease, id, ok := ParseDelegation(token)
		if ok && (!strings.HasPrefix(token, "d~"+lease+"~"+id+"~") || strings.Contains(lease+id, "~")) {
			t.Errorf("%q claims %q and %q", token, lease, id)
		}
	})
}
