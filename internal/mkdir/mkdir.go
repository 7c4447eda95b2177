// Package mkdir creates directories that other users must pass through, whatever the umask.
package mkdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// All is [os.MkdirAll], except that each directory that it creates has exactly the given mode.
// A directory that already exists keeps its own.
func All(dir string, mode fs.FileMode) error {
	var missing []string
	for path := filepath.Clean(dir); isMissing(path) && path != filepath.Dir(path); path = filepath.Dir(path) {
		missing = append(missing, path)
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	for _, path := range missing {
		if err := os.Chmod(path, mode); err != nil {
			return err
		}
	}
	return nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
