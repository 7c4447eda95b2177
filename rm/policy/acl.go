package policy

import (
	"slices"
)

// User is who asks.
type User struct {
	Name string
	// Groups has the primary group first. There may be none.
	Groups []string
}

// ACL grants a right on a queue and all beneath it. A nil ACL grants nothing.
type ACL struct {
	Everyone      bool
	Users, Groups []string
}

// AllowsEveryone reports whether the ACL is "*".
func (a *ACL) AllowsEveryone() bool { return a != nil && a.Everyone }

func (a *ACL) allows(u User) bool {
	return a != nil && (a.Everyone || slices.Contains(a.Users, u.Name) ||
		slices.ContainsFunc(u.Groups, func(group string) bool { return slices.Contains(a.Groups, group) }))
}

// MayAdminister reports whether the user may act on other people's apps in the queue.
func (p *Policy) MayAdminister(u User, path string) bool {
	for _, q := range p.Lineage(path) {
		if q.Administer.allows(u) {
			return true
		}
	}
	return false
}

// MaySubmit reports whether the ACLs let the user put an app in the queue.
func (p *Policy) MaySubmit(u User, path string) bool {
	for _, q := range p.Lineage(path) {
		if q.Submit.allows(u) || q.Administer.allows(u) {
			return true
		}
	}
	return false
}
