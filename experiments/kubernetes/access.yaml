# Runs are in one namespace and sandboxes in another. A run may claim sandboxes, and nothing more.
apiVersion: v1
kind: Namespace
metadata:
  name: temper
---
apiVersion: v1
kind: Namespace
metadata:
  name: temper-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: temper
  namespace: temper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claim-sandboxes
  namespace: temper-sandboxes
rules:
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxclaims]
    verbs: [create, get, patch, delete]
  # To refuse, before training, a task that no pool can hold.
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxwarmpools, sandboxtemplates]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: claim-sandboxes
  namespace: temper-sandboxes
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: claim-sandboxes }
subjects:
  - { kind: ServiceAccount, name: temper, namespace: temper }
