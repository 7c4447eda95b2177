package client

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/archive"
)

// MaxJobCopies is the most copies that a detached job may have.
const MaxJobCopies = 100_000

const maxJobFilesBytes = 1 << 20

// Job is a command that the manager runs by itself, one lease for each try of each copy.
type Job struct {
	App  AppSpec
	Size Resources
	// Command's streams are not used: output goes to the logs. Its Files may take 1 MiB once compressed.
	// Each copy also gets SLUICE_INDEX and SLUICE_COUNT.
	Command Command
	// Copies is one if zero.
	Copies int
	// Parallel is the most copies at a time. Zero means all.
	Parallel int
	// Retries is how many further tries a copy that fails is given. A try that is preempted does not count.
	Retries int
	// Gang starts all the copies together. It rules out Parallel and Retries.
	Gang bool
	// Placement says where the copies may go.
	Placement Placement
}

// Submit stores a job and returns its app, without waiting for it to run.
func (c *Client) Submit(ctx context.Context, job Job) (*api.App, error) {
	if min(job.Copies, job.Parallel, job.Retries) < 0 || job.Copies > MaxJobCopies {
		return nil, fmt.Errorf("a job has at most %d copies, and none of its counts may be negative", MaxJobCopies)
	}
	if err := job.Placement.check(); err != nil {
		return nil, err
	}
	var files cappedBuffer
	if len(job.Command.Files) > 0 {
		compressor := gzip.NewWriter(&files)
		if err := archive.Pack(compressor, job.Command.Files...); err != nil {
			return nil, err
		}
		if err := compressor.Close(); err != nil {
			return nil, err
		}
	}
	return c.manager.Submit(ctx, &api.SubmitRequest{
		App:       job.App.proto(),
		Size:      job.Size.Proto(),
		Command:   job.Command.proto(),
		Copies:    uint32(job.Copies),
		Parallel:  uint32(min(job.Parallel, MaxJobCopies)),
		Retries:   uint32(min(job.Retries, math.MaxInt32)),
		Files:     files.packed.Bytes(),
		Gang:      job.Gang,
		Placement: job.Placement.proto(),
	})
}

// cappedBuffer stops the packing of a huge directory as soon as it is known not to fit.
type cappedBuffer struct{ packed bytes.Buffer }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.packed.Len()+len(p) > maxJobFilesBytes {
		return 0, errors.New("a detached job's files may take 1 MiB once compressed: keep larger ones on shared storage")
	}
	return b.packed.Write(p)
}
