package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"
)

// Unpack extracts a tar's files, directories and symbolic links into dir, which must exist, replacing files of
// the same name. It writes nothing outside dir. It keeps modification times and permissions, less setuid and the like.
func Unpack(r io.Reader, dir string) error { return new(Manifest).Unpack(r, dir) }

// Unpack is the function Unpack, and also records what it extracts.
func (m *Manifest) Unpack(r io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var dirs []*tar.Header
	for in := tar.NewReader(r); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		header.Name = path.Clean(header.Name)
		if header.Name == "." || header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if err := extract(root, header, in); err != nil {
			return fmt.Errorf("unpacking %q: %w", header.Name, err)
		}
		info, err := root.Lstat(header.Name)
		if err != nil {
			return err
		}
		m.add(header.Name, info)
		if header.Typeflag == tar.TypeDir {
			dirs = append(dirs, header)
		}
	}
	// Last, since filling a directory changes its time and may need permissions that it will not keep.
	for _, header := range slices.Backward(dirs) {
		if err := restoreAttributes(root, header); err != nil {
			return err
		}
	}
	return nil
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(header.Name), 0o755); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(header.Name, 0o700)
	}
	if header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeSymlink {
		return fmt.Errorf("tar type %q is not a file, a directory or a symbolic link", header.Typeflag)
	}
	// Writing over the old file would follow its links, and fail if it is read-only or running.
	if err := root.Remove(header.Name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if header.Typeflag == tar.TypeSymlink {
		return root.Symlink(header.Linkname, header.Name)
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return restoreAttributes(root, header)
}

func restoreAttributes(root *os.Root, header *tar.Header) error {
	if err := root.Chtimes(header.Name, time.Time{}, header.ModTime); err != nil {
		return err
	}
	return root.Chmod(header.Name, header.FileInfo().Mode().Perm())
}
