# For `promtool test rules`, beside a copy of config/monitoring/alerts.yml.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'pacenfs_export_full{instance="a",export="/srv"}', values: 0 0 1 1 1 0}
      - {series: 'pacenfs_call_errors_total{instance="a",status="IO"}', values: _x6 1x12}
      - {series: 'pacenfs_call_errors_total{instance="a",status="NOENT"}', values: 0+9x18}
    alert_rule_test:
      - {eval_time: 1m, alertname: PacenfsExportFull}
      - eval_time: 4m
        alertname: PacenfsExportFull
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, export: /srv}
            exp_annotations: {summary: /srv on a is full.}
      - {eval_time: 4m, alertname: PacenfsCallsFailing}
      - eval_time: 7m
        alertname: PacenfsCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, status: IO}
            exp_annotations: {summary: Calls to a fail with IO.}
      - {eval_time: 17m, alertname: PacenfsCallsFailing}
