# Prometheus for a cluster with jobwatt. Put the host of `jobwatt cluster` in the place of each
# localhost:10307. As it stands, it scrapes `jobwatt demo --nodes 16`.
#
# Start Prometheus with --storage.tsdb.retention.time=100d, as in prometheus.env. Otherwise it keeps
# 15 days, which is too few for last month's bill.
global:
  # Well under --ended.linger (5m), so that every job's final values are seen. The rules need 1m or less.
  scrape_interval: 15s

rule_files:
  - ../alerts/*.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["localhost:9093"]
  alert_relabel_configs:
    # Names the node in other exporters' alerts, so that JobwattNodePoweredDown can inhibit them.
    # It takes node001.example.org:9100 for node001.
    - source_labels: [slurm_node, instance]
      regex: ";([^.:]+).*"
      target_label: slurm_node

scrape_configs:
  - job_name: jobwatt-cluster
    static_configs:
      # For failover, add a second cluster role here, and a second url to both lists below.
      - targets: ["localhost:10307"]

  # Without a cluster role, list the nodes in static_configs instead.
  - job_name: jobwatt
    http_sd_configs:
      - url: http://localhost:10307/targets
        refresh_interval: 30s
    metric_relabel_configs:
      # The names that Slurm has for the node and the cluster win over the node's own.
      - action: labeldrop
        regex: exported_(slurm_node|cluster)

  # Only for JobwattPoweredDownNodeDrawsPower. These scrapes are meant to fail, so keep this job
  # out of any alert on `up`.
  - job_name: jobwatt-off
    scrape_interval: 1m
    http_sd_configs:
      - url: http://localhost:10307/targets/off
        refresh_interval: 30s
    metric_relabel_configs:
      - action: keep
        source_labels: [__name__]
        regex: jobwatt_(node_info|last_sample_time_seconds)
      - action: labeldrop
        regex: exported_(slurm_node|cluster)

  # Only for JobwattRetentionTooShort. Leave it out if bills are made from another store.
  - job_name: prometheus
    scrape_interval: 1m
    static_configs:
      - targets: ["localhost:9090"]
    metric_relabel_configs:
      - action: keep
        source_labels: [__name__]
        regex: prometheus_tsdb_(retention_limit_seconds|lowest_timestamp_seconds|(time|size)_retentions_total)
