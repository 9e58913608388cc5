# All that K8sTrain needs, in the one namespace where it runs pods. docs/administration/setup.md says how to bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8strain
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete, get, list]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, patch, list]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# Supervisors restart and repeat runs with no notebook open. They have the permissions that users have.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k8strain-supervisor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8strain-supervisor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: k8strain
subjects:
  - kind: ServiceAccount
    name: k8strain-supervisor
