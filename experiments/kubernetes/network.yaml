# Runs reach the router, and the router reaches the sandboxes. A sandbox reaches nothing: not the
# internet, DNS, the API server, the cloud's metadata service or another sandbox.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: temper-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandboxes
  namespace: temper-sandboxes
spec:
  podSelector:
    matchLabels: { app: temper-sandbox }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: sandbox-router }
      ports: [{ port: 8888 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: router
  namespace: temper-sandboxes
spec:
  podSelector:
    matchLabels: { app: sandbox-router }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: temper }
      ports: [{ port: 8080 }]
  egress:
    - to:
        - podSelector:
            matchLabels: { app: temper-sandbox }
      ports: [{ port: 8888 }]
