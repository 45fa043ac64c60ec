apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
  - state.yaml
images:
  - name: viewfuse
    newTag: 0.2.0-train
