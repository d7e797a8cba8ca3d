apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - annotations.yaml
  - hooks.yaml
  - jobs.yaml
  - keys.yaml
  - pods.yaml
  - rollouts.yaml
  - templates.yaml
  - workflows.yaml
