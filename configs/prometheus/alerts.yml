# Prometheus alert rules for rowcall's workers. README.md describes the metrics.
# Scrape with `honor_labels: true`, so that `job` is the rowcall job's output.
groups:
  - name: rowcall
    rules:
      # A counter that is first scraped at 1 shows no increase, so this goes by the time.
      - alert: RowcallJobPaused
        expr: time() - max by (job, reason) (rowcall_last_pause_timestamp_seconds) < 15 * 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has paused: {{ $labels.reason }}"

      - alert: RowcallModelOutage
        expr: max by (job) (rowcall_servers_down) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is waiting out an outage"

      - alert: RowcallRequestsFailing
        expr: |
          sum by (job) (rate(rowcall_requests_total{status!~"200|429"}[5m]))
            / sum by (job) (rate(rowcall_requests_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of {{ $labels.job }} fail"

      # A few 429s are normal, since they are how a limit that nobody states is found.
      - alert: RowcallThrottled
        expr: |
          sum by (job) (rate(rowcall_throttled_total[10m]))
            / sum by (job) (rate(rowcall_requests_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of {{ $labels.job }} are throttled"

      - alert: RowcallRedisUnreachable
        expr: rowcall_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The worker at {{ $labels.instance }} cannot use Redis"
