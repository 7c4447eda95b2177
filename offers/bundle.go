package offers

import (
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Bundle is all the open offers for one agent. A nil Bundle has nothing.
type Bundle struct {
	Agent string
	// Turn chooses among equal ports. Callers vary it, so that a port that another program has open is not always chosen.
	Turn   uint32
	offers []Offer
}

// Claim is resources taken for one task, which can have only one role.
type Claim struct {
	Role  string
	Parts []Part
}

// Roles returns the roles that have offers, in order of arrival.
func (b *Bundle) Roles() []string {
	var roles []string
	for _, offer := range b.offers {
		if !slices.Contains(roles, offer.Role) {
			roles = append(roles, offer.Role)
		}
	}
	return roles
}

// IDs returns one role's offers, which one ACCEPT may merge.
func (b *Bundle) IDs(role string) []string {
	var ids []string
	for _, offer := range b.offers {
		if offer.Role == role {
			ids = append(ids, offer.ID)
		}
	}
	return ids
}

// Left returns what has not been taken, over all roles.
func (b *Bundle) Left() resource.Vector {
	var left resource.Vector
	if b != nil {
		for _, offer := range b.offers {
			left = left.Add(Sum(offer.Parts))
		}
	}
	return left
}

// RoleWith returns a role whose offers alone have size and a port.
func (b *Bundle) RoleWith(size resource.Vector) (role string, found bool) {
	if b == nil {
		return "", false
	}
	for _, candidate := range b.offers {
		if len(candidate.Ports) == 0 {
			continue
		}
		var left resource.Vector
		for _, offer := range b.offers {
			if offer.Role == candidate.Role {
				left = left.Add(Sum(offer.Parts))
			}
		}
		if size.Fits(left) {
			return candidate.Role, true
		}
	}
	return "", false
}

// Take takes size, or as much of it as is left, with a claim for each role that it draws on.
// Reserved resources go first, since no other framework can use them.
func (b *Bundle) Take(size resource.Vector) []Claim {
	return b.take(size, func(string) bool { return true })
}

// TakeFrom takes size from a role that has it.
func (b *Bundle) TakeFrom(role string, size resource.Vector) Claim {
	return b.take(size, func(r string) bool { return r == role })[0]
}

func (b *Bundle) take(size resource.Vector, allowed func(role string) bool) []Claim {
	var claims []Claim
	for _, reserved := range [...]bool{true, false} {
		for at := range b.offers {
			offer := &b.offers[at]
			for i := range offer.Parts {
				part := &offer.Parts[i]
				amount := min(part.Amount, size.Get(part.Name))
				if amount > 0 && part.Origin.Reserved == reserved && allowed(offer.Role) {
					part.Amount -= amount
					size = size.Sub(resource.Of(part.Name, amount))
					taken := Part{Name: part.Name, Amount: amount, Origin: part.Origin}
					if part.Name == resource.Ports {
						taken.Ports = offer.takePorts(part.Origin, amount, b.Turn)
					}
					claims = addToClaims(claims, offer.Role, taken)
				}
			}
		}
	}
	return claims
}

func addToClaims(claims []Claim, role string, part Part) []Claim {
	at := slices.IndexFunc(claims, func(c Claim) bool { return c.Role == role })
	if at < 0 {
		return append(claims, Claim{Role: role, Parts: []Part{part}})
	}
	claim := &claims[at]
	if same := slices.IndexFunc(claim.Parts, func(p Part) bool { return p.Name == part.Name && p.Origin == part.Origin }); same >= 0 {
		claim.Parts[same].Amount += part.Amount
		claim.Parts[same].Ports = append(claim.Parts[same].Ports, part.Ports...)
	} else {
		claim.Parts = append(claim.Parts, part)
	}
	return claims
}
