package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/hack/kindenv/shell"
)

func gatedTask(key string) func(string, time.Duration) corev1.PodTemplateSpec {
	return func(_ string, length time.Duration) corev1.PodTemplateSpec {
		template := corev1.PodTemplateSpec{Spec: taskSpec("sh", "-c", fmt.Sprintf("echo begin; sleep %.3f; echo end", length.Seconds()))}
		gate(&template.ObjectMeta, &template.Spec, key, "turn")
		return template
	}
}

func (k *kindRig) applying(manifest string) func(context.Context, string) (func() error, error) {
	return func(ctx context.Context, namespace string) (func() error, error) {
		_, err := k.Kubectl.In(namespace).Pipe(ctx, manifest, "apply", "--filename=-")
		return func() error { return nil }, err
	}
}

func (k *kindRig) dblock() *way {
	return &way{name: "dblock", task: gatedTask(lockKey), prepare: k.applying("{apiVersion: dblock.dev/v1alpha1, kind: DBLock, metadata: {name: turn}}")}
}

func (k *kindRig) watcher(name string, onPhase bool) *way {
	return &way{name: name, task: gatedTask(bareKey), prepare: func(_ context.Context, namespace string) (func() error, error) {
		return bare{Kubeconfig: k.kubeconfig, Namespace: namespace, OnPhase: onPhase}.start(k.out)
	}}
}

// leaseProgram is where installLease puts hack/bench/lease, on the node and so in its pods.
const leaseProgram = "/opt/lease"

const leaseRights = `apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lease}
rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lease}
subjects: [{kind: ServiceAccount, name: default}]
`

func (k *kindRig) lease() *way {
	task := func(namespace string, length time.Duration) corev1.PodTemplateSpec {
		spec := taskSpec(leaseProgram, namespace, length.String())
		spec.Volumes = []corev1.Volume{{Name: "program", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: leaseProgram}}}}
		spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "program", MountPath: leaseProgram, ReadOnly: true}}
		return corev1.PodTemplateSpec{Spec: spec}
	}
	return &way{name: "a client-go Lease, in pods that all run already", task: task, prepare: k.applying(leaseRights)}
}

func (k *kindRig) installLease(ctx context.Context) error {
	path := filepath.Join(k.out, "lease")
	if err := shell.Run(ctx, "env", "CGO_ENABLED=0", "go", "build", "-C", k.root, "-ldflags=-s -w", "-o", path, "./hack/bench/lease"); err != nil {
		return err
	}
	program, err := os.Open(path)
	if err != nil {
		return err
	}
	defer program.Close()
	nodes, err := k.Nodes()
	if err != nil {
		return err
	}
	return nodes[0].Command("sh", "-c", `cat >"$0" && chmod 755 "$0"`, leaseProgram).SetStdin(program).Run()
}
