package leasetoken

import "strings"

// ParseDelegation returns what a delegation's token, "d~<lease>~<delegation>~<secret>", claims to be for.
// Only the digest in the lease's record can prove that.
func ParseDelegation(token string) (lease, delegation string, ok bool) {
	parts := strings.SplitN(token, "~", 4)
	if len(parts) != 4 || parts[0] != "d" {
		return "", "", false
	}
	return parts[1], parts[2], true
}
