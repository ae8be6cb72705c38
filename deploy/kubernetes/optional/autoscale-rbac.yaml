# Lets shardgate scale workloads of its namespace. Add `resourceNames` to the first two rules to
# say which.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardgate-autoscale
rules:
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get]
  # Replicas elect the one that scales, and tell it their load.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, patch, delete]
  # Only for the `cpu` metric.
  - apiGroups: ["", metrics.k8s.io]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardgate-autoscale
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shardgate-autoscale
subjects:
  - kind: ServiceAccount
    name: shardgate
