package store

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"

	bolt "go.etcd.io/bbolt"
)

// The layout of a bbolt file, which bbolt does not export.
const (
	metaPages = 2
	// A page's header has its id (8 bytes), kind (2), count of elements (2) and count of further pages (4).
	pageHeaderBytes = 16
	// A branch's element has the place and length of a key (4 each) and a page's id (8).
	// A leaf's has flags, the place and length of a key, and the length of the value after it (4 each).
	elementBytes = 16
	// A bucket's value has its root page and a sequence (8 each). With a root of zero, its one leaf follows.
	bucketHeaderBytes = 16
	freelistIDAt      = pageHeaderBytes + 32

	branchKind, leafKind, freelistKind = 0x01, 0x02, 0x10
	bucketFlag                         = 0x01
)

var native = binary.NativeEndian

// tornPage is the id of a page that cannot be what bbolt wrote.
type tornPage uint64

func (id tornPage) Error() string { return fmt.Sprintf("its page %d is torn", uint64(id)) }

// pageWalk checks that every length and id in a file's pages is within bounds, and that no page is used twice.
// bbolt believes them all, even in its own Check: it reads past its map, or spends all memory on a circle.
type pageWalk struct {
	file      io.ReaderAt
	pageBytes uint64
	used      []bool
}

// checkPages takes only the meta page from tx, which has a checksum. The file must be as long as tx says.
func checkPages(file io.ReaderAt, tx *bolt.Tx) error {
	w := &pageWalk{file: file, pageBytes: uint64(tx.DB().Info().PageSize)}
	w.used = make([]bool, uint64(tx.Size())/w.pageBytes)
	meta := uint64(tx.ID()) % metaPages
	freelist, err := w.read(meta*w.pageBytes+freelistIDAt, 8)
	if err == nil {
		err = w.tree(uint64(tx.Cursor().Bucket().RootPage()), meta)
	}
	if err != nil || native.Uint64(freelist) == math.MaxUint64 { // bbolt's repair tool leaves a file without one.
		return err
	}
	return w.freelist(native.Uint64(freelist), meta)
}

func (w *pageWalk) read(offset, length uint64) ([]byte, error) {
	data := make([]byte, length)
	_, err := w.file.ReadAt(data, int64(offset))
	return data, err
}

func (w *pageWalk) claim(id uint64) bool {
	if id < metaPages || id >= uint64(len(w.used)) || w.used[id] {
		return false
	}
	w.used[id] = true
	return true
}

// page returns a page with those that continue it. The page that names it is blamed for an id that cannot be.
func (w *pageWalk) page(id, namedBy uint64) ([]byte, error) {
	if !w.claim(id) {
		return nil, tornPage(namedBy)
	}
	first, err := w.read(id*w.pageBytes, w.pageBytes)
	if err != nil {
		return nil, err
	}
	sound, further := native.Uint64(first) == id, uint64(native.Uint32(first[12:]))
	for i := uint64(1); sound && i <= further; i++ {
		sound = w.claim(id + i)
	}
	switch {
	case !sound:
		return nil, tornPage(id)
	case further == 0:
		return first, nil
	}
	return w.read(id*w.pageBytes, (1+further)*w.pageBytes)
}

func kindAndCount(page []byte) (kind uint16, count uint64) {
	return native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
}

func (w *pageWalk) freelist(id, namedBy uint64) error {
	page, err := w.page(id, namedBy)
	if err != nil {
		return err
	}
	kind, count := kindAndCount(page)
	ids := page[pageHeaderBytes:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	sound := kind == freelistKind && count <= uint64(len(ids)/8)
	for i := uint64(0); sound && i < count; i++ {
		sound = w.claim(native.Uint64(ids[8*i:]))
	}
	if !sound {
		return tornPage(id)
	}
	return nil
}

func (w *pageWalk) tree(id, namedBy uint64) error {
	page, err := w.page(id, namedBy)
	if err != nil {
		return err
	}
	return w.elements(page, id)
}

// elements checks a branch or a leaf, which is in the page of that id, and all beneath it.
func (w *pageWalk) elements(page []byte, id uint64) (err error) {
	kind, count := kindAndCount(page)
	// Keys and values come after the elements, in their order.
	taken := pageHeaderBytes + count*elementBytes
	if kind != leafKind && (kind != branchKind || count == 0) || taken > uint64(len(page)) {
		return tornPage(id)
	}
	for i := uint64(0); err == nil && i < count; i++ {
		at := pageHeaderBytes + i*elementBytes
		field := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		place, keyBytes, valueBytes := field(0), field(1), uint64(0)
		if kind == leafKind {
			place, keyBytes, valueBytes = field(1), field(2), field(3)
		}
		key := at + place
		end := key + keyBytes + valueBytes
		switch {
		case key < taken || keyBytes == 0 || end > uint64(len(page)):
			err = tornPage(id)
		case kind == branchKind:
			err = w.tree(native.Uint64(page[at+8:]), id)
		case field(0)&bucketFlag != 0:
			err = w.bucket(page[key+keyBytes:end], id)
		}
		taken = end
	}
	return err
}

func (w *pageWalk) bucket(value []byte, id uint64) error {
	if len(value) == bucketHeaderBytes {
		return w.tree(native.Uint64(value), id)
	}
	if len(value) >= bucketHeaderBytes+pageHeaderBytes && native.Uint64(value) == 0 {
		if kind, _ := kindAndCount(value[bucketHeaderBytes:]); kind == leafKind {
			return w.elements(value[bucketHeaderBytes:], id)
		}
	}
	return tornPage(id)
}
