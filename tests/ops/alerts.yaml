rule_files: [../../grafana/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one replica down is a warning, and all of them an outage
    interval: 1m
    input_series:
      - {series: 'up{job="armcache", instance="a"}', values: 0x30}
      - {series: 'up{job="armcache", instance="b"}', values: 1x15 0x15}
    alert_rule_test:
      - {alertname: ArmcacheDown, eval_time: 15m, exp_alerts: []}
      - {alertname: ArmcacheReplicaDown, eval_time: 5m, exp_alerts: []}
      - alertname: ArmcacheReplicaDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, instance: a, severity: warning}
            exp_annotations:
              summary: a does not answer.
      - alertname: ArmcacheDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.
      - {alertname: ArmcacheReplicaDown, eval_time: 25m, exp_alerts: []}

  - name: a restart is no outage, but a target that is gone is one
    interval: 1m
    input_series:
      - {series: 'up{job="armcache", instance="a"}', values: 1 1 0 0 1 1 stale}
    alert_rule_test:
      - {alertname: ArmcacheDown, eval_time: 3m, exp_alerts: []}
      - alertname: ArmcacheDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.

  - name: a store that is down for all cuts nobody off
    interval: 1m
    input_series:
      - {series: 'armcache_store_up{job="armcache", instance="a"}', values: 1x5 0x10}
      - {series: 'armcache_store_errors_total{job="armcache", instance="a"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: ArmcacheStoreDown, eval_time: 5m, exp_alerts: []}
      - alertname: ArmcacheStoreDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: armcache, instance: a, severity: warning}
            exp_annotations:
              summary: a has no shared store, and sends every read to ARM.
      - {alertname: ArmcacheReplicaCutOff, eval_time: 10m, exp_alerts: []}
      - {alertname: ArmcacheStoreErrors, eval_time: 15m, exp_alerts: []}

  - name: a replica that alone lacks the store is cut off
    interval: 1m
    input_series:
      - {series: 'armcache_store_up{job="armcache", instance="a"}', values: 1x5 0x5 1x5}
      - {series: 'armcache_store_up{job="armcache", instance="b"}', values: 1x20}
    alert_rule_test:
      - alertname: ArmcacheReplicaCutOff
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: armcache, instance: a, severity: critical}
            exp_annotations:
              summary: Only some replicas reach the store. Writes through a can go unseen for a TTL.
      - {alertname: ArmcacheStoreDown, eval_time: 10m, exp_alerts: []}
      - {alertname: ArmcacheReplicaCutOff, eval_time: 15m, exp_alerts: []}

  - name: store errors count only if they go on
    interval: 1m
    input_series:
      - {series: 'armcache_store_up{job="armcache", instance="a"}', values: 1x30}
      - {series: 'armcache_store_errors_total{job="armcache", instance="a"}', values: 0+3x30}
      - {series: 'armcache_store_up{job="armcache", instance="b"}', values: 1x30}
      - {series: 'armcache_store_errors_total{job="armcache", instance="b"}', values: 0 0 50x30}
    alert_rule_test:
      - {alertname: ArmcacheStoreErrors, eval_time: 5m, exp_alerts: []}
      - alertname: ArmcacheStoreErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, instance: a, severity: warning}
            exp_annotations:
              summary: a keeps losing the store, and with it the cache.

  - name: ARM's 429s and the proxy's own are told apart
    interval: 1m
    input_series:
      - {series: 'armcache_throttled_total{job="armcache", instance="a", source="arm"}', values: 0+2x20 40x20}
      - {series: 'armcache_throttled_total{job="armcache", instance="a", source="local"}', values: 0x20 0+5x20}
    alert_rule_test:
      - alertname: ArmcacheThrottledByArm
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, severity: warning}
            exp_annotations:
              summary: ARM keeps throttling. Look in armcache top, or for callers that spend the quota without the proxy.
      - {alertname: ArmcacheRefusingReads, eval_time: 15m, exp_alerts: []}
      - {alertname: ArmcacheThrottledByArm, eval_time: 35m, exp_alerts: []}
      - alertname: ArmcacheRefusingReads
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: armcache, severity: critical}
            exp_annotations:
              summary: Callers get 429s, because ARM is throttling for longer than they can wait.

  - name: quota is low only while ARM keeps saying so
    interval: 1m
    input_series:
      - {series: 'armcache_quota_remaining{job="armcache", instance="a", policy="busy"}', values: 250 40-1x20}
      - {series: 'armcache_quota_remaining{job="armcache", instance="a", policy="idle"}', values: 250 3x20}
      - {series: 'armcache_quota_remaining{job="armcache", instance="a", policy="small"}', values: 36 35-1x20}
    alert_rule_test:
      - alertname: ArmcacheQuotaLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, policy: busy, severity: warning}
            exp_annotations:
              summary: Less than a fifth of busy is left.

  - name: short waits for quota are normal
    interval: 1m
    input_series:
      - {series: 'armcache_quota_wait_seconds_bucket{job="armcache", instance="a", le="5"}', values: 0+10x20 200x20}
      - {series: 'armcache_quota_wait_seconds_bucket{job="armcache", instance="a", le="20"}', values: 0+10x41}
      - {series: 'armcache_quota_wait_seconds_bucket{job="armcache", instance="a", le="+Inf"}', values: 0+10x41}
    alert_rule_test:
      - {alertname: ArmcacheSlowQuotaWaits, eval_time: 18m, exp_alerts: []}
      - alertname: ArmcacheSlowQuotaWaits
        eval_time: 38m
        exp_alerts:
          - exp_labels: {job: armcache, severity: warning}
            exp_annotations:
              summary: Reads wait more than 5 s for quota. Longer TTLs would spend less of it.

  - name: a 404 is no failure of ARM
    interval: 1m
    input_series:
      - {series: 'armcache_upstream_requests_total{job="armcache", instance="a", status="200"}', values: 0+50x41}
      - {series: 'armcache_upstream_requests_total{job="armcache", instance="a", status="404"}', values: 0+50x41}
      - {series: 'armcache_upstream_requests_total{job="armcache", instance="a", status="503"}', values: 0x20 0+8x20}
      - {series: 'armcache_upstream_requests_total{job="armcache", instance="a", status="timeout"}', values: 0x20 0+8x20}
    alert_rule_test:
      - {alertname: ArmcacheUpstreamFailing, eval_time: 18m, exp_alerts: []}
      - alertname: ArmcacheUpstreamFailing
        eval_time: 38m
        exp_alerts:
          - exp_labels: {job: armcache, severity: warning}
            exp_annotations:
              summary: More than a tenth of the calls to ARM fail.

  - name: a few errors are tolerated
    interval: 1m
    input_series:
      - {series: 'armcache_requests_total{job="armcache", instance="a", outcome="hit"}', values: 0+100x41}
      - {series: 'armcache_requests_total{job="armcache", instance="a", outcome="error"}', values: 0+1x20 21+20x20}
    alert_rule_test:
      - {alertname: ArmcacheErrors, eval_time: 18m, exp_alerts: []}
      - alertname: ArmcacheErrors
        eval_time: 38m
        exp_alerts:
          - exp_labels: {job: armcache, severity: critical}
            exp_annotations:
              summary: More than 5% of requests get an error from the proxy itself.

  - name: memory is judged by each replica's own cap and indexes
    interval: 1m
    input_series:
      - {series: 'armcache_cache_capacity_bytes{job="armcache", instance="a"}', values: 100e6x20}
      - {series: 'process_resident_memory_bytes{job="armcache", instance="a"}', values: 300e6x20}
      - {series: 'armcache_cache_capacity_bytes{job="armcache", instance="b"}', values: 500e6x20}
      - {series: 'process_resident_memory_bytes{job="armcache", instance="b"}', values: 700e6x20}
      - {series: 'armcache_cache_capacity_bytes{job="armcache", instance="c"}', values: 100e6x20}
      - {series: 'process_resident_memory_bytes{job="armcache", instance="c"}', values: 300e6x20}
      - {series: 'armcache_inventory_index_bytes{job="armcache", instance="a"}', values: 0x20}
      - {series: 'armcache_inventory_index_bytes{job="armcache", instance="b"}', values: 0x20}
      - {series: 'armcache_inventory_index_bytes{job="armcache", instance="c"}', values: 200e6x20}
    alert_rule_test:
      - alertname: ArmcacheMemoryHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, instance: a, severity: warning}
            exp_annotations:
              summary: a holds more memory than cache.max_size explains.

  - name: a healthy release does not hide another's outage
    interval: 1m
    input_series:
      - {series: 'up{job="armcache", namespace="one", service="arm", instance="a"}', values: 0x30}
      - {series: 'up{job="armcache", namespace="one", service="other", instance="b"}', values: 1x20 0x10}
      - {series: 'up{job="armcache", namespace="two", service="arm", instance="c"}', values: 1x20 0x10}
    alert_rule_test:
      - alertname: ArmcacheDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, namespace: one, service: arm, severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.
      - {alertname: ArmcacheReplicaDown, eval_time: 15m, exp_alerts: []}
      - alertname: ArmcacheDown
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.
          - exp_labels: {job: armcache, namespace: one, service: arm, severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.
          - exp_labels: {job: armcache, namespace: one, service: other, severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.
          - exp_labels: {job: armcache, namespace: two, service: arm, severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.

  - name: a release whose targets are gone is missed for an hour
    interval: 1m
    input_series:
      - {series: 'up{job="armcache", namespace="one", service="arm", instance="a"}', values: 1x5 stale}
      - {series: 'up{job="armcache", namespace="two", service="arm", instance="b"}', values: 1x80}
    alert_rule_test:
      - {alertname: ArmcacheDown, eval_time: 7m, exp_alerts: []}
      - alertname: ArmcacheDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: armcache, namespace: one, service: arm, severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.
      - {alertname: ArmcacheDown, eval_time: 70m, exp_alerts: []}

  - name: the outage of an only release is one alert
    interval: 1m
    input_series:
      - {series: 'up{job="armcache", namespace="one", service="arm", instance="a"}', values: 0x20}
    alert_rule_test:
      - alertname: ArmcacheDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers, so its clients cannot reach ARM.

  - name: another release's store does not make a replica cut off
    interval: 1m
    input_series:
      - {series: 'armcache_store_up{job="armcache", namespace="one", service="arm", instance="a"}', values: 0x20}
      - {series: 'armcache_store_up{job="armcache", namespace="one", service="other", instance="b"}', values: 1x20}
      - {series: 'armcache_store_up{job="armcache", namespace="two", service="arm", instance="c"}', values: 1x20}
    alert_rule_test:
      - alertname: ArmcacheStoreDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: armcache, namespace: one, service: arm, instance: a, severity: warning}
            exp_annotations:
              summary: a has no shared store, and sends every read to ARM.
      - {alertname: ArmcacheReplicaCutOff, eval_time: 10m, exp_alerts: []}

  - name: a busy release does not dilute another's failures
    interval: 1m
    input_series:
      - {series: 'armcache_requests_total{job="armcache", namespace="one", service="arm", instance="a", outcome="error"}', values: 0+10x20}
      - {series: 'armcache_requests_total{job="armcache", namespace="two", service="arm", instance="b", outcome="hit"}', values: 0+1000x20}
      - {series: 'armcache_upstream_requests_total{job="armcache", namespace="one", service="arm", instance="a", status="503"}', values: 0+10x20}
      - {series: 'armcache_upstream_requests_total{job="armcache", namespace="two", service="arm", instance="b", status="200"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: ArmcacheErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, namespace: one, service: arm, severity: critical}
            exp_annotations:
              summary: More than 5% of requests get an error from the proxy itself.
      - alertname: ArmcacheUpstreamFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, namespace: one, service: arm, severity: warning}
            exp_annotations:
              summary: More than a tenth of the calls to ARM fail.

  - name: an item of a list differs from its own GET
    interval: 1m
    input_series:
      - {series: 'armcache_list_checks_total{job="armcache", type="disks", result="equal"}', values: 1+1x20}
      - {series: 'armcache_list_checks_total{job="armcache", type="disks", result="different"}', values: _x10 1x10}
    alert_rule_test:
      - {alertname: ArmcacheListDiffers, eval_time: 5m, exp_alerts: []}
      - alertname: ArmcacheListDiffers
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: armcache, type: disks, severity: warning}
            exp_annotations:
              summary: Listed disks differ from their own GETs, so they are read singly. The log names the fields.
