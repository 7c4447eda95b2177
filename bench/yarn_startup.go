package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
)

// startUp times a job of one master and one worker. It charges Sluice with all the time from the submission to the master's
// JVM, and from the worker's grant to its JVM. The second includes the framework's own preparation of that launch, so the
// result is an upper bound.
func (c yarnCluster) startUp(ctx context.Context, framework, baseline string, timeJob func() (time.Duration, error)) ([]row, error) {
	type timing struct {
		whole, own time.Duration
		percent    float64
	}
	var jobs []timing
	for range 4 {
		if err := os.WriteFile(c.starts, nil, 0o666); err != nil {
			return nil, err
		}
		whole, err := timeJob()
		if err != nil {
			return nil, err
		}
		own, err := c.timeToContainers(ctx)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, timing{whole, own, 100 * float64(own) / float64(whole)})
	}
	warm := jobs[1:] // The first fills the cache.
	slices.SortFunc(warm, func(a, b timing) int { return cmp.Compare(a.percent, b.percent) })
	median := warm[len(warm)/2]
	return []row{{
		"Sluice's part of a " + framework + " job's start-up", millis(median.own), millis(median.whole) + " " + baseline,
		fmt.Sprintf("%.1f%%", median.percent), verdict("at most 5%", median.percent <= 5),
	}}, nil
}

func (c yarnCluster) timeToContainers(ctx context.Context) (own time.Duration, err error) {
	starts, err := os.ReadFile(c.starts)
	if err != nil {
		return 0, err
	}
	words := strings.Fields(string(starts))
	if len(words) != 4 {
		return 0, fmt.Errorf("the job did not have two containers: %q", starts)
	}
	for pair := range slices.Chunk(words, 2) {
		why, whyErr := c.Why(ctx, pair[0])
		micros, err := strconv.ParseInt(pair[1], 10, 64)
		if err := errors.Join(err, whyErr); err != nil {
			return 0, err
		}
		from := why.GetLease().GetGrantedAt()
		if own == 0 {
			from = why.GetApp().GetStartedAt()
		}
		own += time.UnixMicro(micros).Sub(from.AsTime())
	}
	return own, nil
}

func sparkStartUp(ctx context.Context, c yarnCluster) ([]row, error) {
	args := []string{"--master", "yarn"}
	for _, setting := range []string{
		"spark.yarn.stagingDir=file://" + c.dir, "spark.yarn.jars=local:" + c.home + "/jars/*", "spark.driver.host=127.0.0.1", "spark.ui.enabled=false",
		"spark.executorEnv.SPARK_LOCAL_IP=127.0.0.1", "spark.executor.instances=1",
	} {
		args = append(args, "--conf", setting)
	}
	args = append(args, "../integration/testdata/spark/driver.py", "shuffle 1")
	return c.startUp(ctx, "Spark", "spark-submit to first result", func() (whole time.Duration, err error) {
		job := exec.CommandContext(ctx, c.home+"/bin/spark-submit", args...)
		job.Env = c.env
		output, err := job.StdoutPipe()
		began := time.Now()
		if err := errors.Join(err, job.Start()); err != nil {
			return 0, err
		}
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "answer: 499500") {
				whole = time.Since(began)
			}
		}
		if err := job.Wait(); err != nil || whole > 0 {
			return whole, err
		}
		return 0, errors.New("the job had no result")
	})
}

var applicationID = regexp.MustCompile(`application_\d+_\d+`)

func flinkStartUp(ctx context.Context, c yarnCluster) ([]row, error) {
	home := os.Getenv("SLUICE_TEST_FLINK_HOME")
	if home == "" {
		return []row{{what: "Flink: not measured, for want of SLUICE_TEST_FLINK_HOME"}}, nil
	}
	jar := filepath.Join(c.dir, "sum.jar")
	for _, argv := range [][]string{
		{"javac", "-proc:none", "-cp", home + "/lib/*", "-d", c.dir, "../integration/testdata/flink/Sum.java"},
		{"jar", "--create", "--file", jar, "--main-class", "sum.Sum", "-C", c.dir, "sum"},
	} {
		if output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%s: %w: %s", argv[0], err, output)
		}
	}
	return c.startUp(ctx, "Flink", "flink run to the job's end", func() (time.Duration, error) {
		job := exec.CommandContext(ctx, home+"/bin/flink", "run", "-t", "yarn-application", "-Dyarn.staging-directory=file://"+c.dir,
			"-Djobmanager.memory.process.size=1g", "-Dtaskmanager.memory.process.size=1536m",
			"-Djobmanager.bind-host=127.0.0.1", "-Dtaskmanager.bind-host=127.0.0.1", jar, "1000")
		job.Env = slices.Concat(c.env, []string{c.hadoopClasspath(), "FLINK_LOG_DIR=" + c.dir})
		began := time.Now()
		output, err := job.CombinedOutput()
		if err != nil {
			return 0, fmt.Errorf("flink: %w: %s", err, output)
		}
		ended, err := c.Wait(ctx, string(applicationID.Find(output)))
		if err == nil && ended.GetApp().GetState() != api.App_FINISHED {
			err = fmt.Errorf("the job ended as %v", ended)
		}
		return time.Since(began), err
	})
}
