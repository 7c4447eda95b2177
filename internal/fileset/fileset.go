// Package fileset is the format in which a detached job's large files travel: a manifest, and chunks that are named by
// their digests. The manager and the nodes keep each chunk once, however many sets have it.
//
// Names, modes, times, links and small files are in a gzipped tar, so that 100,000 files make few chunks and are unpacked
// as any other tar is. The contents of large files are chunks of their own, which a new name or time does not change.
package fileset

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/archive"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// docs/reference/limits.md states these.
const (
	// MaxBytes bounds the sum of the files' sizes.
	MaxBytes = 10 << 30
	// MaxEntries bounds the files, directories and links, for each of which a node needs some memory.
	MaxEntries = 250_000
)

const (
	// MaxChunkBytes bounds a chunk. It is a multiple of any block size, so that a file system can share a chunk's blocks.
	MaxChunkBytes = 2 << 20
	// MaxManifestBytes bounds an encoded manifest.
	MaxManifestBytes = 4 << 20

	version = 1
	// A set within MaxBytes and MaxEntries stays within these, the tar's headers included.
	maxChunks, maxChunkedBytes = 1 << 16, MaxBytes + MaxBytes/20
)

// Digest is the SHA-256 of a chunk or a manifest.
type Digest [sha256.Size]byte

// DigestOf returns the digest of some data.
func DigestOf(data []byte) Digest { return sha256.Sum256(data) }

// ParseDigest takes a digest as messages have it.
func ParseDigest(raw []byte) (Digest, error) {
	if len(raw) != sha256.Size {
		return Digest{}, fmt.Errorf("a SHA-256 has %d bytes, not %d", sha256.Size, len(raw))
	}
	return Digest(raw), nil
}

// ParseName takes a digest as String writes it.
func ParseName(name string) (Digest, error) {
	raw, err := hex.DecodeString(name)
	if err != nil {
		return Digest{}, err
	}
	return ParseDigest(raw)
}

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// Chunk is a manifest's mention of a chunk.
type Chunk struct {
	Digest Digest
	Size   int64
}

// Manifest is an api.FileSet that has been checked.
type Manifest struct{ Tar, Contents []Chunk }

// Parse decodes and checks a manifest.
func Parse(encoded []byte) (Manifest, error) {
	message := new(api.FileSet)
	if err := proto.Unmarshal(encoded, message); err != nil {
		return Manifest{}, fmt.Errorf("the files' manifest is malformed: %w", err)
	}
	switch count := len(message.GetTar()) + len(message.GetContents()); {
	case message.GetVersion() != version:
		return Manifest{}, fmt.Errorf("the files' manifest has version %d, and this release knows only %d", message.GetVersion(), version)
	case len(message.GetTar()) == 0 || count > maxChunks:
		return Manifest{}, fmt.Errorf("the files' manifest has %d chunks; it needs one of a tar, and the limit is %d", count, maxChunks)
	}
	chunks, err := parseChunks(slices.Concat(message.GetTar(), message.GetContents()))
	if err != nil {
		return Manifest{}, fmt.Errorf("the files' manifest is refused: %w", err)
	}
	return Manifest{Tar: chunks[:len(message.GetTar())], Contents: chunks[len(message.GetTar()):]}, nil
}

func parseChunks(parts []*api.FileSet_Part) (chunks []Chunk, err error) {
	var total int64
	sizes := map[Digest]int64{}
	for _, part := range parts {
		digest, err := ParseDigest(part.GetSha256())
		switch size := part.GetSize(); {
		case err != nil:
			return nil, err
		case size < 1 || size > MaxChunkBytes:
			return nil, fmt.Errorf("a chunk has from 1 to %d bytes, not %d", MaxChunkBytes, size)
		case sizes[digest] != 0 && sizes[digest] != size:
			return nil, fmt.Errorf("the chunk %v has two sizes", digest)
		}
		sizes[digest] = part.GetSize()
		total += part.GetSize()
		chunks = append(chunks, Chunk{digest, part.GetSize()})
	}
	if total > maxChunkedBytes {
		return nil, errTooLarge(total)
	}
	return chunks, nil
}

func errTooLarge(bytes int64) error {
	return fmt.Errorf("the files take %s, and a detached job's may take %s: keep larger ones on shared storage", FormatBytes(bytes), FormatBytes(MaxBytes))
}

// Encode returns the bytes whose digest names the set.
func (m Manifest) Encode() []byte {
	toParts := func(chunks []Chunk) (parts []*api.FileSet_Part) {
		for _, chunk := range chunks {
			parts = append(parts, &api.FileSet_Part{Sha256: chunk.Digest[:], Size: chunk.Size})
		}
		return parts
	}
	message := &api.FileSet{Version: version, Tar: toParts(m.Tar), Contents: toParts(m.Contents)}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message) // Only text can be invalid, and it has none.
	return encoded
}

// Distinct lists each of the set's chunks once.
func (m Manifest) Distinct() []Chunk {
	seen := map[Digest]bool{}
	return slices.DeleteFunc(slices.Concat(m.Tar, m.Contents), func(chunk Chunk) bool {
		repeated := seen[chunk.Digest]
		seen[chunk.Digest] = true
		return repeated
	})
}

// Use says that one of a user's jobs names a set.
type Use struct {
	User string
	Set  []byte
	// Live says that the job has not ended. An ended job needs its files only if it is retried.
	Live bool
}

// InlineFor returns the `files` of the order that starts a job's copy. A node from before sets would ignore the order's
// set and run the command without it, so it is given an archive that it must refuse.
func InlineFor(request *api.SubmitRequest) []byte {
	if len(request.GetFileSet()) == 0 {
		return request.GetFiles()
	}
	return refusedByOlderNodes()
}

var refusedByOlderNodes = sync.OnceValue(func() []byte {
	return archive.Refusal("the node is of an older release, which cannot fetch over 1 MiB; drain it to have it replaced")
})

// FormatBytes writes a size in whole MiB, rounded up.
func FormatBytes(bytes int64) string { return resource.FormatMem((bytes + 1<<20 - 1) >> 20) }
