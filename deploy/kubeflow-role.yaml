# For `%backend=kubeflow`, beside role.yaml, in a cluster that has Kubeflow's Training Operator (v1).
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8strain-kubeflow
rules:
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, jaxjobs, mpijobs]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8strain-supervisor-kubeflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: k8strain-kubeflow
subjects:
  - kind: ServiceAccount
    name: k8strain-supervisor
