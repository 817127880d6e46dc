# Prometheus for a cluster that pushes to the Collector of otel-collector.yml. For an Alertmanager,
# add the section "alerting" of prometheus.yml.
global:
  scrape_interval: 15s

rule_files:
  - ../alerts/*.rules.yml

scrape_configs:
  - job_name: collector
    # Keeps each node's own job and instance, which the rules and dashboards tell nodes apart by.
    honor_labels: true
    static_configs:
      - targets: ["localhost:8889"]
