# Prometheus 3 for a cluster that pushes straight to it, without a Collector. For an Alertmanager,
# add the section "alerting" of prometheus.yml.
#
# Start Prometheus with --web.enable-otlp-receiver, and give every jobwatt
# --otlp.endpoint http://PROMETHEUS:9090/api/v1/otlp
#
# Start it with --storage.tsdb.retention.time=100d too, as in prometheus.env. Otherwise it keeps
# 15 days, which is too few for last month's bill.
#
# There is no section "otlp", because its defaults give the names and labels of a direct scrape.
rule_files:
  - ../alerts/*.rules.yml

scrape_configs:
  # Only the alert JobwattRetentionTooShort needs this job. Leave it out if you make bills from another store.
  - job_name: prometheus
    scrape_interval: 1m
    static_configs:
      - targets: ["localhost:9090"]
    metric_relabel_configs:
      - action: keep
        source_labels: [__name__]
        regex: prometheus_tsdb_(retention_limit_seconds|lowest_timestamp_seconds|(time|size)_retentions_total)
