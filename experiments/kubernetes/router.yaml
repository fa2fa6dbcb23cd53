# agent-sandbox's router. It is told each pod's address, so it needs neither DNS nor the API server.
# It asks for no token: network.yaml decides who reaches it, and each worker checks its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox-router
  namespace: temper-sandboxes
spec:
  replicas: 2
  selector:
    matchLabels: { app: sandbox-router }
  template:
    metadata:
      labels: { app: sandbox-router }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: router
          image: registry.k8s.io/agent-sandbox/sandbox-router-go:latest
          args:
            - --http-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --proxy-timeout=180s
            - --response-header-timeout=180s
          ports: [{ containerPort: 8080 }]
          readinessProbe:
            httpGet: { path: /readyz, port: 8081 }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: sandbox-router
  namespace: temper-sandboxes
spec:
  selector: { app: sandbox-router }
  ports: [{ port: 8080 }]
