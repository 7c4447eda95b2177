package archive

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// linkThenFile is the classic way out: a link, and then an entry that may pass through it.
func linkThenFile(link, target, name string, kind byte) []byte {
	var tarball bytes.Buffer
	w := tar.NewWriter(&tarball)
	// What cannot be written leaves a broken archive, which is input too.
	_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target})
	_ = w.WriteHeader(&tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o4777, ModTime: time.Unix(1, 0)})
	_ = w.Close()
	return tarball.Bytes()
}

func FuzzUnpackEntries(f *testing.F) {
	for _, kind := range []byte{tar.TypeReg, tar.TypeDir, tar.TypeLink, tar.TypeFifo} {
		f.Add("l", "..", "l/outside", kind)
		f.Add("l", "../outside", "l", kind)
		f.Add("a/l", "b", "../outside", kind)
	}
	f.Fuzz(func(t *testing.T, link, target, name string, kind byte) {
		staysInside(t, linkThenFile(link, target, name, kind))
	})
}

func FuzzUnpackBytes(f *testing.F) {
	f.Add(linkThenFile("l", "d", "d/f", tar.TypeReg))
	f.Add(linkThenFile("l", "..", "l/f", tar.TypeReg)[:700])
	f.Fuzz(staysInside)
}

func staysInside(t *testing.T, tarball []byte) {
	parent := t.TempDir()
	dir, outside := filepath.Join(parent, "dir"), filepath.Join(parent, "outside")
	if os.Mkdir(dir, 0o700) != nil || os.WriteFile(outside, []byte("kept"), 0o600) != nil {
		t.Fatal("setting up")
	}
	_ = Unpack(bytes.NewReader(tarball), dir) // It may refuse.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		if entry.IsDir() {
			_ = os.Chmod(path, 0o700) // So that it can be removed.
		}
		return nil
	})
	beside, _ := os.ReadDir(parent)
	if info, err := os.Lstat(outside); err != nil || len(beside) != 2 || info.Size() != 4 || info.Mode() != 0o600 || info.ModTime().Unix() == 1 {
		t.Errorf("the archive got out: %v, %v, %v", beside, info, err)
	}
}
