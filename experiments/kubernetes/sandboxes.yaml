# The pool for answers to code tasks. Each image of a task needs another, as in django.yaml.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: answers
  namespace: temper-sandboxes
spec:
  # The controller's own policy would allow the internet, and policies add up. See network.yaml.
  networkPolicyManagement: Unmanaged
  podTemplate:
    metadata:
      labels: { app: temper-sandbox }
    spec:
      # On GKE, this class also selects and tolerates the nodes that have gVisor.
      runtimeClassName: gvisor
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: temper-sandbox:python
          command: [temper-worker, --listen, "0.0.0.0:8888", --set, sandbox.use=pod]
          env:
            - { name: TEMPER_DISPOSABLE, value: "1" }
            - name: TEMPER_WORKER_TOKEN
              valueFrom:
                secretKeyRef: { name: temper-worker, key: token }
          readinessProbe:
            httpGet: { path: /health, port: 8888 }
            periodSeconds: 1
          resources:
            limits: { cpu: "2", memory: 4Gi, ephemeral-storage: 4Gi }
          # The worker is gVisor's root, so that it can run commands as other users.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [SETUID, SETGID, KILL, CHOWN, FOWNER, DAC_OVERRIDE]
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: answers
  namespace: temper-sandboxes
spec:
  replicas: 10
  sandboxTemplateRef: { name: answers }
