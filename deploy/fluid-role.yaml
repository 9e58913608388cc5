# For `%data mount ... --cache fluid`, beside role.yaml, in a cluster that has Fluid.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8strain-fluid
rules:
  - apiGroups: [data.fluid.io]
    resources: [datasets, alluxioruntimes, dataloads]
    verbs: [create, list, delete]
