# All that K8sTrain needs, in the one namespace where it runs pods. docs/cluster.md says how to apply and bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8strain
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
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
