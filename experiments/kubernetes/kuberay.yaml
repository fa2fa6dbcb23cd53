# A Ray cluster for `temper submit`: 8 pods with a GPU each, and 2 for workers. It needs access.yaml,
# KubeRay 1.6 or later, and the Dockerfile's `trainer` image.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: temper-shared
  namespace: temper
spec:
  # If the default storage class cannot share a volume, name one that can.
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 1Ti }
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: temper
  namespace: temper
spec:
  rayVersion: 2.61.0
  # KubeRay makes a token, and keeps it in a Secret with the cluster's name.
  authOptions: { mode: token }
  headGroupSpec:
    # Only the job's driver runs here.
    rayStartParams: { num-cpus: "0", disable-usage-stats: "true" }
    template:
      spec:
        automountServiceAccountToken: false
        securityContext: &owner { fsGroup: 100, fsGroupChangePolicy: OnRootMismatch }
        volumes: &volumes
          - name: shared
            persistentVolumeClaim: { claimName: temper-shared }
        containers:
          - name: ray
            image: &image temper-trainer
            volumeMounts: &mounts
              - { name: shared, mountPath: /shared }
            resources:
              limits: { cpu: "2", memory: 8Gi }
  workerGroupSpecs:
    - groupName: cards
      replicas: 8
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: {}
      template:
        spec:
          # A learner may claim sandboxes.
          serviceAccountName: temper
          securityContext: *owner
          volumes: *volumes
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
          containers:
            - name: ray
              image: *image
              volumeMounts: *mounts
              env:
                - { name: HF_HOME, value: /shared/huggingface }
                # That of the warm pool, for a run that uses it in place of Ray's workers.
                - name: TEMPER_WORKER_TOKEN
                  valueFrom:
                    secretKeyRef: { name: temper-worker, key: token, optional: true }
              # HF_TOKEN and OAI_API_KEY, which `temper submit` does not send.
              envFrom:
                - secretRef: { name: temper-keys, optional: true }
              resources:
                limits: { cpu: "8", memory: 48Gi, nvidia.com/gpu: "1" }
    # Answers run here, away from the keys. `sandbox.ray.resources = { sandbox = 1 }` asks for these.
    - groupName: sandboxes
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: { resources: '"{\"sandbox\": 1}"' }
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: *owner
          volumes: *volumes
          containers:
            - name: ray
              image: *image
              volumeMounts: *mounts
              resources:
                limits: { cpu: "16", memory: 32Gi }
