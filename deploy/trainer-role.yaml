# For `%backend=trainer`, beside role.yaml, in a cluster that has Kubeflow Trainer (v2).
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8strain-trainer
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes]
    verbs: [create]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8strain-supervisor-trainer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: k8strain-trainer
subjects:
  - kind: ServiceAccount
    name: k8strain-supervisor
