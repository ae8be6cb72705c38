# Prometheus alert rules for shardgate. They expect its scrape job to be named `shardgate`.
groups:
  - name: shardgate
    rules:
      - alert: ShardgateDown
        expr: up{job="shardgate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: ShardgateShardStuck
        expr: shardgate_stuck_shards > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A shard of {{ $labels.instance }} has stopped serving."
          description: Its share of the connections hangs. Restart the process, or upgrade it.

      - alert: ShardgateNoServingBackend
        expr: >-
          shardgate_cluster_serving_backends == 0
          and on (instance, cluster)
          sum by (instance, cluster) (rate(shardgate_refused_total{reason="no_backend"}[5m])) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Cluster {{ $labels.cluster }} has requests and no backend to give them to."
          description: "`shardgate status` gives each backend's reason."

      - alert: ShardgateHighErrorRate
        expr: >-
          sum by (cluster) (rate(shardgate_requests_total{code=~"5.."}[5m]))
          / sum by (cluster) (rate(shardgate_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.cluster }} fail."

      - alert: ShardgateSheddingImportantRequests
        expr: sum by (cluster) (rate(shardgate_shed_total{criticality=~"critical|high"}[1m])) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Cluster {{ $labels.cluster }} is too overloaded even for important requests."
          description: Add backends. `shardgate_refused_total` says which limit was reached.

      - alert: ShardgateShedding
        expr: >-
          sum by (cluster) (rate(shardgate_shed_total[5m]))
          / sum by (cluster) (rate(shardgate_arrivals_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Cluster {{ $labels.cluster }} sheds {{ $value | humanizePercentage }} of its load."

      - alert: ShardgateCircuitOpen
        expr: max by (cluster, route) (shardgate_circuit_state) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The breaker of route {{ $labels.route }} to {{ $labels.cluster }} stays open."

      - alert: ShardgateClusterInPanic
        expr: max by (cluster) (shardgate_cluster_panic) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Most backends of {{ $labels.cluster }} fail their check, and are used anyway."
          description: Something that they all depend on has probably failed.

      - alert: ShardgateBackendDown
        expr: max by (cluster, backend) (shardgate_backend_state{state=~"down|ejected"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.cluster }} is out of service."

      - alert: ShardgateRetryBudgetSpent
        expr: sum by (cluster) (rate(shardgate_retries_denied_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Cluster {{ $labels.cluster }} fails more often than retries can hide."

      - alert: ShardgateReloadFailed
        expr: shardgate_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected its new configuration, and runs the old one."
          description: "A restart may fail. `config.last_error` in /status has the diagnostic."

      - alert: ShardgateCertificateExpiring
        expr: shardgate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} has under 14 days left."
          description: Renew it, then reload.

      - alert: ShardgateDiscoveryFailing
        expr: shardgate_discovery_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot follow the backends of {{ $labels.cluster }}."
          description: It is using the last good set. `shardgate status` shows the error.

      - alert: ShardgateNearDescriptorLimit
        expr: >-
          2 * sum by (instance) (shardgate_connections)
          / max by (instance) (shardgate_descriptor_limit) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could soon run out of descriptors."
          description: Each client connection may need two. Raise LimitNOFILE, then restart.

      - alert: ShardgateAccessLogDropping
        expr: rate(shardgate_access_log_dropped_lines_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The access log of {{ $labels.instance }} cannot keep up, or cannot be written."

      - alert: ShardgatePanicked
        expr: increase(shardgate_panics_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A bug in shardgate cost {{ $labels.instance }} a connection."
          description: Its log has the message. Please report it.
