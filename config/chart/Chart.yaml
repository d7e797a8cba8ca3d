apiVersion: v2
name: dblock
description: Makes Kubernetes Jobs run one at a time, across pods and clusters, behind a PostgreSQL advisory lock
type: application
# make dist replaces both, and the image.
version: 0.0.0-dev
appVersion: dev
annotations:
  # The default is here because --reuse-values keeps the last chart's values.yaml.
  image: dblock-controller:dev
# ValidatingAdmissionPolicy is v1 from here on.
kubeVersion: ">=1.30.0-0"
keywords: [lock, mutex, job, cronjob, postgresql]
