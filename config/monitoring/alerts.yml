# Alert rules for Prometheus. List this file under `rule_files`, and call the scrape job `pacenfs`.
groups:
  - name: pacenfs
    rules:
      - alert: PacenfsDown
        expr: up{job="pacenfs"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: PacenfsExportFull
        expr: pacenfs_export_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.export }} on {{ $labels.instance }} is full."

      - alert: PacenfsExportFillingUp
        expr: >-
          pacenfs_export_available_bytes / pacenfs_export_size_bytes < 0.1
          and predict_linear(pacenfs_export_available_bytes[6h], 24 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.export }} on {{ $labels.instance }} will be full within a day."

      - alert: PacenfsExportStuck
        expr: pacenfs_export_stuck == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.export }} on {{ $labels.instance }} leaves calls unanswered. Look at its disk."

      - alert: PacenfsExportFailed
        expr: pacenfs_export_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.export }} on {{ $labels.instance }} has failed. `pacenfs exports` says why."

      - alert: PacenfsStateDirectoryFailing
        expr: pacenfs_failing_state_folders > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its state directory. Its log says why."

      - alert: PacenfsExportWithheld
        expr: pacenfs_export_withheld == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.export }} on {{ $labels.instance }} is withheld. `pacenfs exports` says why."

      - alert: PacenfsReloadFailed
        expr: pacenfs_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its configuration, and may not start again. `pacenfs status` says why."

      - alert: PacenfsLookupsFailing
        expr: pacenfs_failing_lookups > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} wait for a name service that fails. Its log says which."

      - alert: PacenfsAuditLogFailing
        expr: pacenfs_audit_log_failing == 1 or increase(pacenfs_audit_lost_calls_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log, or has left calls out of it."

      - alert: PacenfsSyncFailed
        expr: increase(pacenfs_verifier_changes_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A sync failed on {{ $labels.instance }}. Look at its log and its disks."

      # A status has no series until it first occurs, and `rate` would miss that.
      - alert: PacenfsCallsFailing
        expr: >-
          sum by (instance, status) (
            increase(pacenfs_call_errors_total{status=~"IO|NOSPC|SERVERFAULT|SYSTEM_ERR"}[5m]) > 0
            or pacenfs_call_errors_total{status=~"IO|NOSPC|SERVERFAULT|SYSTEM_ERR"}
              unless pacenfs_call_errors_total offset 5m
          )
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.instance }} fail with {{ $labels.status }}."

      - alert: PacenfsDatagramsDropped
        expr: rate(pacenfs_udp_socket_drops_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The kernel of {{ $labels.instance }} drops calls. Raise net.core.rmem_max, or mount over TCP."

      - alert: PacenfsRepliesForgottenEarly
        expr: >-
          rate(pacenfs_drc_eviction_age_seconds_sum{table="changes"}[5m])
          / rate(pacenfs_drc_eviction_age_seconds_count{table="changes"}[5m]) < 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A change that is resent to {{ $labels.instance }} may run twice. Raise drc_entries."
