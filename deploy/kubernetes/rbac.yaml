# All that discovery needs. To find Services of another namespace, apply the Role and the
# RoleBinding there too, and give the binding's subject shardgate's own `namespace`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardgate-discovery
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardgate-discovery
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shardgate-discovery
subjects:
  - kind: ServiceAccount
    name: shardgate
