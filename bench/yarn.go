package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/yarn/site"
)

// yarnCluster has YARN on, and a stand-in for Java that notes when each container's JVM is about to start.
type yarnCluster struct {
	*cluster
	// home is Spark's, which also has Hadoop's clients.
	home, starts string
	env          []string
}

func onYarn(run func(context.Context, yarnCluster) ([]row, error)) measurer {
	return func(ctx context.Context, s *shared) (_ []row, err error) {
		c := yarnCluster{cluster: &cluster{ownAgent: "cpus:4.11;mem:8192"}, home: os.Getenv("SLUICE_TEST_SPARK_HOME")}
		java, err := exec.LookPath("java")
		if err != nil || c.home == "" {
			return []row{{what: "YARN: not measured, for want of java or SLUICE_TEST_SPARK_HOME"}}, nil
		}
		defer func() { err = errors.Join(err, c.close()) }()
		javaHome, err := os.MkdirTemp("", "sluice-java-")
		if err != nil {
			return nil, err
		}
		c.closers = append(c.closers, func() error { return os.RemoveAll(javaHome) })
		c.starts = filepath.Join(javaHome, "starts")
		c.flags = []string{"--yarn", "--yarn-variable", "JAVA_HOME=" + javaHome, "--yarn-variable", c.hadoopClasspath()}
		standIn := fmt.Sprintf("#!/bin/bash\n[[ $* == *-version* ]] || echo \"$SLUICE_LEASE ${EPOCHREALTIME/./}\" >>%s\nexec %s \"$@\"\n", c.starts, java)
		err = errors.Join(os.Mkdir(filepath.Join(javaHome, "bin"), 0o755), os.WriteFile(filepath.Join(javaHome, "bin", "java"), []byte(standIn), 0o755))
		if err := errors.Join(err, c.start(ctx, s.binary)); err != nil {
			return nil, err
		}
		access, err := c.YarnAccess(ctx)
		if err != nil {
			return nil, err
		}
		variables, err := site.Write(ctx, filepath.Join(c.dir, "client"), access, func(string) string { return "" })
		if err != nil {
			return nil, err
		}
		c.env = append(os.Environ(), "SPARK_HOME="+c.home, "SPARK_LOCAL_IP=127.0.0.1", "PYSPARK_PYTHON=/usr/bin/python3",
			"CLASSPATH="+variables[site.ConfVariable]+":"+c.home+"/jars/*")
		for name, value := range variables {
			c.env = append(c.env, name+"="+value)
		}
		return run(ctx, c)
	}
}

// hadoopClasspath is the variable by which Flink finds Hadoop's clients.
func (c yarnCluster) hadoopClasspath() string {
	jars, _ := filepath.Glob(c.home + "/jars/hadoop-client-*.jar") // Without them Flink says what it lacks.
	return "HADOOP_CLASSPATH=" + strings.Join(jars, ":")
}

func allocateFromZero(ctx context.Context, c yarnCluster) (_ []row, err error) {
	command := exec.CommandContext(ctx, "java", "yarn/Allocate.java")
	command.Env = c.env
	master, err := startChild(command)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, master.end()) }()
	mostCalls := 0
	times, err := medians(50, c.fromZero(ctx, c.grant(ctx)), c.fromZero(ctx, func() (took time.Duration, err error) {
		var calls int
		_, err = io.WriteString(master, "\n")
		if err == nil {
			_, err = fmt.Fscanln(master, &took, &calls)
		}
		mostCalls = max(mostCalls, calls)
		return took, err
	}))
	if err != nil {
		return nil, err
	}
	return []row{{
		"AMRMClient, ask to container from zero capacity", millis(times[1]), millis(times[0]) + " the Go client",
		fmt.Sprintf("at most %d calls", mostCalls), verdict("one call, within 50 ms", mostCalls == 1 && times[1] <= 50*time.Millisecond),
	}}, nil
}
