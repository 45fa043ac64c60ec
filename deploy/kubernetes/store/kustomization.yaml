# Add it to an overlay with: kustomize edit add component ../store
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - postgres.yaml
patches:
  - path: deployment.yaml
