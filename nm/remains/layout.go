// Package remains is what a node leaves in its sandbox, and the reading of it from afar once the node has gone.
//
// Only files that the node alone can write are read. An agent reads as root, so a lease's own directory, where its
// owner may put links, is never looked into: the node packs it first, with the owner's rights.
package remains

import "net/url"

// Paths within the sandbox.
const (
	// Dir has each lease's log and packed results.
	Dir = "logs"
	// Horizon is there from the node's start. It has, in RFC 3339, when the latest lease ended whose files have been
	// removed, and is empty until there is one.
	Horizon = "horizon"
	// Seal says that the node has dealt with every lease's results, so that one with neither suffix below had none.
	Seal = "sealed"
)

// Suffixes of a lease's name in Dir.
const (
	// Results is a tar of its results.
	Results = ".tar"
	// Excuse says why there is no such tar.
	Excuse = ".unpacked"
)

// Name begins the names of a lease's files.
func Name(lease string) string { return url.PathEscape(lease) }
