apiVersion: v1
kind: Namespace
metadata:
  name: k8strain-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k8strain-operator
  namespace: k8strain-system
---
# With these alone it can start nothing. A namespace grants it more with ../operator-role.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k8strain-operator
rules:
  - apiGroups: [training.sos-k8strain]
    resources: [trainingjobs]
    verbs: [get, list, watch]
  - apiGroups: [training.sos-k8strain]
    resources: [trainingjobs/status]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k8strain-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: k8strain-operator
subjects:
  - kind: ServiceAccount
    name: k8strain-operator
    namespace: k8strain-system
