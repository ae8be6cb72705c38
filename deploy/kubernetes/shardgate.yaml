# Three replicas in front of the Service `app`. They share their rate limit through redis.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shardgate
data:
  shardgate.toml: |
    watch = true # an edit of this ConfigMap takes effect with no restart

    [admin]
    metrics_address = "0.0.0.0:9902"

    [[listeners]]
    name = "http"
    address = "0.0.0.0:8080"

    [[routes]]
    name = "app"
    cluster = "app"
    rate_limit = { requests = 1000, per = "1s", key = "client_ip", store = "fleet" }

    [clusters.app]
    discovery.kubernetes = { service = "app", port = "http" }

    [stores.fleet]
    url = "redis://shardgate-redis:6379"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardgate
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: shardgate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: shardgate }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9902"
    spec:
      serviceAccountName: shardgate
      # Otherwise the Service below sets SHARDGATE_* variables, and that prefix is shardgate's.
      enableServiceLinks: false
      # More than shutdown.delay and shutdown.timeout together. No preStop sleep is needed.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # deploy/seccomp.json, copied to /var/lib/kubelet/seccomp/shardgate.json on each node.
        # RuntimeDefault blocks io_uring.
        seccompProfile: { type: Localhost, localhostProfile: shardgate.json }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: shardgate }
      containers:
        - name: shardgate
          image: shardgate:0.1.0 # built from deploy/Dockerfile
          args: [run, --config, /etc/shardgate/shardgate.toml]
          ports:
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9902 }
          # One shard for each whole CPU of the limit.
          resources:
            requests: { cpu: "2", memory: 512Mi }
            limits: { cpu: "2", memory: 512Mi }
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /live, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # Not by subPath, which the kubelet never updates.
            - { name: config, mountPath: /etc/shardgate, readOnly: true }
      volumes:
        - name: config
          configMap: { name: shardgate }
---
apiVersion: v1
kind: Service
metadata:
  name: shardgate
spec:
  type: LoadBalancer
  # Keeps each client's address, which the rate limit and X-Forwarded-For need.
  externalTrafficPolicy: Local
  selector: { app.kubernetes.io/name: shardgate }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: shardgate }
