# Lets only K8sTrain's own pods, in this namespace, reach its ranks. A framework's ports have no authentication.
# The kernel needs no opening: a port-forward does not cross the pod network. docs/administration/security.md says more.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: k8strain
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/managed-by: sos-k8strain
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/managed-by: sos-k8strain
