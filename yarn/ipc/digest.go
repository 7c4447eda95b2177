package ipc

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"strings"

	"github.com/sluice-scheduler/sluice/internal/pattern"
)

// Hadoop's values for what DIGEST-MD5 leaves open.
const (
	realm     = "default"
	digestURI = "/" + realm
	firstUse  = "00000001"
)

// No value that matters here can hold a quote or a backslash.
var directive = pattern.Lazy(`([a-z-]+)=(?:"([^"]*)"|([^,"]*))`)

func directives(text []byte) map[string]string {
	values := map[string]string{}
	for _, match := range directive().FindAllStringSubmatch(string(text), -1) {
		values[match[1]] = match[2] + match[3]
	}
	return values
}

// exchange is one proof of a token, by RFC 2831.
type exchange struct {
	identifier, password []byte
	nonce, clientNonce   string
}

func (e exchange) username() string { return base64.StdEncoding.EncodeToString(e.identifier) }

// clientProof and serverProof each show that their side knows the password.
func (e exchange) clientProof() string { return e.digest("AUTHENTICATE") }
func (e exchange) serverProof() string { return "rspauth=" + e.digest("") }

func (e exchange) digest(verb string) string {
	sum := func(parts ...string) string {
		digest := md5.Sum([]byte(strings.Join(parts, ":")))
		return string(digest[:])
	}
	hexSum := func(parts ...string) string { return hex.EncodeToString([]byte(sum(parts...))) }
	secret := sum(e.username(), realm, base64.StdEncoding.EncodeToString(e.password))
	return hexSum(hexSum(secret, e.nonce, e.clientNonce), e.nonce, firstUse, e.clientNonce, "auth", hexSum(verb, digestURI))
}
