package standalone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
)

// fetchClient uses no proxy, and leaves no connection behind.
var fetchClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// fetch copies one URI into a sandbox.
func fetch(ctx context.Context, uri mesos.CommandInfo_URI, sandbox string) error {
	name := cmp.Or(uri.GetOutputFile(), path.Base(uri.Value))
	if !filepath.IsLocal(name) {
		return fmt.Errorf("output file %q is outside the sandbox", name)
	}
	target := filepath.Join(sandbox, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	source, err := openSource(ctx, uri, sandbox)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // only read
	file, err := os.Create(target)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	if uri.GetExecutable() {
		err = errors.Join(err, file.Chmod(0o755))
	}
	err = errors.Join(err, file.Close())
	// A child forked meanwhile holds the file open until its own exec, and running the file then fails with
	// ETXTBSY. Forks hold this lock until that point.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return err
}

func openSource(ctx context.Context, uri mesos.CommandInfo_URI, sandbox string) (io.ReadCloser, error) {
	if uri.GetCache() {
		return openCached(ctx, uri.Value, cacheBeside(sandbox))
	}
	return openURI(ctx, uri.Value)
}

func openURI(ctx context.Context, uri string) (io.ReadCloser, error) {
	if local := strings.TrimPrefix(uri, "file://"); filepath.IsAbs(local) {
		return os.Open(local)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, uri, http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := fetchClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("the server answered %s", response.Status), response.Body.Close())
	}
	return response.Body, nil
}
