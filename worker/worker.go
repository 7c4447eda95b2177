//go:build unix

// Package worker makes a Go program a worker of a Sluice pool: it does its slow set-up, and then calls [Serve].
//
//	func main() {
//		index := loadIndex()
//		if err := worker.Serve(func(job worker.Job) int { return search(index, job.Args) }); err != nil {
//			log.Fatal(err)
//		}
//	}
package worker

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
)

const fdVariable = "SLUICE_WORKER_FD"

// ErrNoPool means that the program was not started by a pool, or that Serve has been called before.
var ErrNoPool = errors.New("this program is a worker for a Sluice pool, and " + fdVariable + " is not set")

// Job is the first command of the lease that took the worker.
type Job struct {
	// Args is the whole command, and may be empty. No program's name is put first.
	Args []string `json:"args"`
	// Env has the command's own variables and the lease's.
	Env map[string]string `json:"env"`
	// Dir is the absolute working directory.
	Dir   string `json:"dir"`
	Lease string `json:"lease"`
}

// Serve says that the worker is ready, and calls handle for each job, which returns the job's exit status.
// Meanwhile the process has the job's environment and directory, and os.Stdin, os.Stdout and os.Stderr are the job's;
// handle must flush any buffers of its own.
//
// Serve returns nil when no more jobs will come, but a worker is usually killed with its lease before that.
func Serve(handle func(Job) int) error {
	fd, err := strconv.Atoi(os.Getenv(fdVariable))
	if err != nil {
		return ErrNoPool
	}
	// The job's children are not workers.
	syscall.CloseOnExec(fd)
	if err := os.Unsetenv(fdVariable); err != nil {
		return err
	}
	node := os.NewFile(uintptr(fd), "the socket to the node")
	defer node.Close()
	return serve(node, handle)
}

func serve(node io.ReadWriter, handle func(Job) int) error {
	// The first decoding of a type is slow, so it is not left to the first job.
	_, _ = decode([]byte(`{"args":[""],"env":{"":""}}`))
	lines := bufio.NewReader(node)
	for say := "ready\n"; ; {
		if _, err := io.WriteString(node, say); err != nil {
			return err
		}
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		job, err := decode(line)
		if err != nil {
			return fmt.Errorf("reading the job: %w", err)
		}
		status, err := job.run(handle)
		if err != nil {
			return fmt.Errorf("setting up the job: %w", err)
		}
		say = fmt.Sprintf("done %d\nready\n", uint8(status))
	}
}

func decode(line []byte) (Job, error) {
	var message struct {
		Job
		Base64 *Job `json:"base64"`
	}
	err := json.Unmarshal(line, &message)
	if err != nil || message.Base64 == nil {
		return message.Job, err
	}
	exact := func(text string) string {
		raw, failure := base64.StdEncoding.DecodeString(text)
		err = errors.Join(err, failure)
		return string(raw)
	}
	job := Job{Env: map[string]string{}, Dir: exact(message.Base64.Dir), Lease: message.Lease}
	for _, arg := range message.Base64.Args {
		job.Args = append(job.Args, exact(arg))
	}
	for name, value := range message.Base64.Env {
		job.Env[exact(name)] = exact(value)
	}
	return job, err
}

// run calls handle in the job's environment and directory, and then puts the worker's own back.
func (job Job) run(handle func(Job) int) (status int, err error) {
	home, err := syscall.Getwd()
	if err != nil {
		return 0, err
	}
	for name, value := range job.Env {
		if before, set := os.LookupEnv(name); set {
			defer os.Setenv(name, before)
		} else {
			defer os.Unsetenv(name)
		}
		if err := os.Setenv(name, value); err != nil {
			return 0, err
		}
	}
	if err := os.Chdir(job.Dir); err != nil {
		return 0, err
	}
	return handle(job), os.Chdir(home)
}
