package framework

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
)

// Binary is the program that nodes run, as the Mesos fetcher gets it. The fetcher cannot be given
// a CA or a token, so this goes in the clear: it holds no secret, and its digest travels through Mesos.
type Binary struct {
	URL    string
	digest string
	// file stays open, so that replacing the program on disk does not change what is served.
	file *os.File
	size int64
}

// OpenBinary opens the program at path, to be served beneath baseURL.
func OpenBinary(path, baseURL string) (Binary, error) {
	file, err := os.Open(path)
	if err != nil {
		return Binary{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return Binary{}, errors.Join(err, file.Close())
	}
	b := Binary{digest: hex.EncodeToString(hash.Sum(nil)), file: file, size: size}
	b.URL = baseURL + b.path()
	return b, nil
}

// Digest names the program.
func (b Binary) Digest() string { return b.digest }

// Close closes the program's file.
func (b Binary) Close() error { return b.file.Close() }

func (b Binary) path() string { return "/" + b.digest + "/sluice" }

// ServeHTTP serves the program to whoever knows its digest.
func (b Binary) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != b.path() {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, io.NewSectionReader(b.file, 0, b.size))
}

func (b Binary) command() *mesos.CommandInfo {
	return &mesos.CommandInfo{
		URIs:  []mesos.CommandInfo_URI{{Value: b.URL, Executable: new(true), Extract: new(false)}},
		Shell: new(true),
		Value: new(fmt.Sprintf("echo '%s  sluice' | sha256sum -c >&2 && exec ./sluice node", b.digest)),
	}
}
