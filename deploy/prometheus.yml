# Scrapes jobwatt on each compute node. Keep the interval well under --ended.linger (5m), so that
# every job's final values are seen.
scrape_configs:
  - job_name: jobwatt
    scrape_interval: 15s
    static_configs:
      - targets: ["node001:10306", "node002:10306"]
    relabel_configs:
      # The node's name without the port.
      - source_labels: [__address__]
        regex: "(.*):[0-9]+"
        target_label: instance
