# The fields that we use of agent-sandbox 0.5.6's and KubeRay's objects, after their Go types. The pods
# inside them are checked as pods.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: sandboxclaims.extensions.agents.x-k8s.io }
spec:
  group: extensions.agents.x-k8s.io
  names: { kind: SandboxClaim, plural: sandboxclaims }
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [warmPoolRef]
              properties:
                warmPoolRef: { type: object, required: [name], properties: { name: { type: string } } }
                lifecycle:
                  type: object
                  properties:
                    shutdownTime: { type: string, format: date-time }
                    shutdownPolicy: { type: string, enum: [Delete, DeleteForeground, Retain], default: Retain }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: sandboxtemplates.extensions.agents.x-k8s.io }
spec:
  group: extensions.agents.x-k8s.io
  names: { kind: SandboxTemplate, plural: sandboxtemplates }
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [podTemplate]
              properties:
                networkPolicyManagement: { type: string, enum: [Managed, Unmanaged], default: Managed }
                podTemplate: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: sandboxwarmpools.extensions.agents.x-k8s.io }
spec:
  group: extensions.agents.x-k8s.io
  names: { kind: SandboxWarmPool, plural: sandboxwarmpools }
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [sandboxTemplateRef]
              properties:
                replicas: { type: integer, minimum: 0 }
                sandboxTemplateRef: { type: object, required: [name], properties: { name: { type: string } } }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: rayclusters.ray.io }
spec:
  group: ray.io
  names: { kind: RayCluster, plural: rayclusters }
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
