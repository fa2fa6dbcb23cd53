# The pool of profiles/gke_django.toml. It differs from sandboxes.yaml in its image, in its memory,
# which is above the 4 GiB that a task's commands may take, and in the capabilities of a task's root.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: django-15388
  namespace: temper-sandboxes
spec:
  networkPolicyManagement: Unmanaged
  podTemplate:
    metadata:
      labels: { app: temper-sandbox }
    spec:
      runtimeClassName: gvisor
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: temper-sandbox:django-15388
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
            limits: { cpu: "2", memory: 5Gi, ephemeral-storage: 4Gi }
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [SETUID, SETGID, KILL, CHOWN, FOWNER, DAC_OVERRIDE,
                    FSETID, NET_BIND_SERVICE, SYS_CHROOT, AUDIT_WRITE]
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: django-15388
  namespace: temper-sandboxes
spec:
  replicas: 10
  sandboxTemplateRef: { name: django-15388 }
