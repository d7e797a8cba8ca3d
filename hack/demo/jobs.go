package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"dblock.dev/dblock/hack/kindenv"
	"dblock.dev/dblock/hack/kindenv/turns"
)

const (
	sample = "config/samples/jobs.yaml"
	// The README and other samples reuse the Jobs' names, so the namespace default is left to those.
	namespace = "demo"
)

// takeTurns runs the sample's Jobs and judges them by their logs.
func takeTurns(ctx context.Context, cluster *kindenv.Cluster) error {
	kubectl, manifest := cluster.Kubectl.In(namespace), filepath.Join(cluster.Root, sample)
	if _, err := kubectl.Pipe(ctx, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}", "apply", "--filename=-"); err != nil {
		return err
	}
	// Finished Jobs from an earlier demo would not run again.
	if _, err := kubectl.Run(ctx, "delete", "--filename", manifest, "--ignore-not-found", "--cascade=foreground", "--timeout=2m"); err != nil {
		return err
	}
	applied, err := kubectl.Run(ctx, "apply", "--filename", manifest)
	if err != nil {
		return err
	}
	fmt.Printf("\n$ kubectl apply -n %s -f %s\n%s\n\n", namespace, sample, applied)
	var jobs []string
	for word := range strings.FieldsSeq(applied) {
		if name, ok := strings.CutPrefix(word, "job.batch/"); ok {
			jobs = append(jobs, "job/"+name)
		}
	}
	if len(jobs) < 2 {
		return fmt.Errorf("%s has too few Jobs to take turns", sample)
	}

	if err := showProgress(ctx, kubectl, jobs); err != nil {
		state, _ := kubectl.Run(ctx, "get", "dblocks,jobs,pods")
		return fmt.Errorf("%w\n%s", err, state)
	}

	history := make([]turns.Turn, len(jobs))
	for i, job := range jobs {
		log, err := kubectl.Run(ctx, "logs", "--timestamps", job)
		if err != nil {
			return err
		}
		if history[i], err = turns.Parse(job, log); err != nil {
			return err
		}
	}
	return turns.Report(os.Stdout, history)
}

// showProgress prints each change of the lock's status until the Jobs have succeeded.
func showProgress(ctx context.Context, kubectl kindenv.Kubectl, jobs []string) error {
	const (
		row     = "  %-9s %-14s %-8s %s\n"
		columns = `jsonpath={range .items[*]}{.status.holder},{.status.waiting},{.status.succeeded};{end}`
	)
	fmt.Printf(row, "TIME", "HOLDER", "WAITING", "DONE")
	var last string
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); time.Sleep(500 * time.Millisecond) {
		out, err := kubectl.Run(ctx, append([]string{"get", "--output", columns, "dblock/orders"}, jobs...)...)
		if err != nil {
			return err
		}
		if out == last {
			continue
		}
		last = out
		lock, rest, _ := strings.Cut(out, ";")
		status, done := strings.Split(lock, ","), strings.Count(rest, ",1;")
		fmt.Printf(row, time.Now().UTC().Format(time.TimeOnly), status[0], status[1], fmt.Sprintf("%d/%d", done, len(jobs)))
		if done == len(jobs) {
			return nil
		}
	}
	return errors.New("the Jobs did not finish in 5 minutes")
}
