# The store of the shared rate limits. It keeps nothing on disk: while it is away each replica
# limits by itself, and buckets start full when it returns.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardgate-redis
spec:
  replicas: 1
  # Two at once would each grant the whole limit.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: shardgate-redis }
  template:
    metadata:
      labels: { app.kubernetes.io/name: shardgate-redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: redis:7.2-alpine
          args: [--save, "", --maxmemory, 192mb, --maxmemory-policy, volatile-ttl]
          ports:
            - { name: redis, containerPort: 6379 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 256Mi }
          readinessProbe:
            tcpSocket: { port: redis }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: shardgate-redis
spec:
  selector: { app.kubernetes.io/name: shardgate-redis }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
# It has no password, so only shardgate may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardgate-redis
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: shardgate-redis }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: shardgate }
      ports:
        - port: redis
