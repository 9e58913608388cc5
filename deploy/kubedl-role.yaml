# For `%backend=kubedl`, beside role.yaml, in a cluster that has KubeDL.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8strain-kubedl
rules:
  - apiGroups: [training.kubedl.io]
    resources: [pytorchjobs, tfjobs, xgboostjobs, marsjobs]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8strain-supervisor-kubedl
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: k8strain-kubedl
subjects:
  - kind: ServiceAccount
    name: k8strain-supervisor
