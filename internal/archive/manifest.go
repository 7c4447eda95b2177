package archive

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
)

// Manifest records files as they were unpacked, so that PackChanges can tell which were touched.
// Manifests may be stored and concatenated.
type Manifest []byte

// stamp is a digest of a file's name and attributes.
type stamp [16]byte

func stampOf(name string, info fs.FileInfo) stamp {
	text := []byte(name)
	if !info.IsDir() {
		text = fmt.Appendf(text, "\x00%d %d %d", info.Mode(), info.Size(), info.ModTime().UnixNano())
	}
	digest := sha256.Sum256(text)
	return stamp(digest[:])
}

func (m *Manifest) add(name string, info fs.FileInfo) {
	added := stampOf(name, info)
	*m = append(*m, added[:]...)
}

func (m *Manifest) stamps() map[stamp]bool {
	set := map[stamp]bool{}
	for rest := *m; len(rest) >= len(stamp{}); rest = rest[len(stamp{}):] {
		set[stamp(rest)] = true
	}
	return set
}
