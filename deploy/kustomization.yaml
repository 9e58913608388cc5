# The operator, for `%backend=operator` and TrainingJobs. docs/administration/operator.md says how to install it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - operator/crd.yaml
  - operator/rbac.yaml
  - operator/deployment.yaml
configurations:
  - operator/image-fields.yaml
