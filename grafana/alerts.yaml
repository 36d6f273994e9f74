# A release is the targets that share job, namespace and service. The Prometheus operator sets the last two.
groups:
  - name: armcache
    rules:
      # No release answers, or one of several does not. A release whose targets are gone is remembered for an hour.
      - alert: ArmcacheDown
        expr: |
          absent(up{job="armcache"} == 1)
          or (
            group by (job, namespace, service) (max_over_time(up{job="armcache"}[1h]))
            unless on (job, namespace, service) up{job="armcache"} == 1
            and on () count(group by (job, namespace, service) (max_over_time(up{job="armcache"}[1h]))) > 1
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so its clients cannot reach ARM.

      - alert: ArmcacheReplicaDown
        expr: up{job="armcache"} == 0 and on (job, namespace, service) up{job="armcache"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: ArmcacheStoreDown
        expr: armcache_store_up == 0 unless on (job, namespace, service) armcache_store_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no shared store, and sends every read to ARM."

      - alert: ArmcacheReplicaCutOff
        expr: armcache_store_up == 0 and on (job, namespace, service) armcache_store_up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Only some replicas reach the store. Writes through {{ $labels.instance }} can go unseen for a TTL."

      - alert: ArmcacheStoreErrors
        expr: increase(armcache_store_errors_total[5m]) > 5 and armcache_store_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing the store, and with it the cache."

      - alert: ArmcacheThrottledByArm
        expr: sum by (job, namespace, service) (rate(armcache_throttled_total{source="arm"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: ARM keeps throttling. Look in armcache top, or for callers that spend the quota without the proxy.

      - alert: ArmcacheRefusingReads
        expr: sum by (job, namespace, service) (rate(armcache_throttled_total{source="local"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Callers get 429s, because ARM is throttling for longer than they can wait.

      # The gauge keeps ARM's last word, so one that has stopped moving says nothing of the present.
      - alert: ArmcacheQuotaLow
        expr: |
          min by (job, namespace, service, policy) (
            armcache_quota_remaining / max_over_time(armcache_quota_remaining[1d])
            and changes(armcache_quota_remaining[5m]) > 0
          ) < 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Less than a fifth of {{ $labels.policy }} is left."

      - alert: ArmcacheSlowQuotaWaits
        expr: |
          histogram_quantile(0.9, sum by (job, namespace, service, le) (rate(armcache_quota_wait_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reads wait more than 5 s for quota. Longer TTLs would spend less of it.

      - alert: ArmcacheUpstreamFailing
        expr: |
          sum by (job, namespace, service) (rate(armcache_upstream_requests_total{status=~"5..|error|timeout"}[5m]))
          / sum by (job, namespace, service) (rate(armcache_upstream_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the calls to ARM fail.

      - alert: ArmcacheErrors
        expr: |
          sum by (job, namespace, service) (rate(armcache_requests_total{outcome="error"}[5m]))
          / sum by (job, namespace, service) (rate(armcache_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: More than 5% of requests get an error from the proxy itself.

      # Such lists stay off until a restart, and so the alert stays on.
      - alert: ArmcacheListDiffers
        expr: sum by (job, namespace, service, type) (armcache_list_checks_total{result="different"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Listed {{ $labels.type }} differ from their own GETs, so they are read singly. The log names the fields."

      # At least 64 MiB short of the chart's memory limit, which grows with inventory indexes past 64 MiB.
      - alert: ArmcacheMemoryHigh
        expr: |
          process_resident_memory_bytes
          > 1.5 * armcache_cache_capacity_bytes + clamp_min(armcache_inventory_index_bytes, 64 * 2^20)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds more memory than cache.max_size explains."
