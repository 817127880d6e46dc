# What the agents scrape. Every agent has this same file, and takes its own number from AGENT in vmagent.env.
# Replace each localhost:10307 with the address of the cluster role, `jobwatt cluster`.
# See docs/guide/large-clusters.md.
global:
  # Keep this well under --ended.linger (5m), so that every job's final values are scraped. The rules need
  # 1m or less. Give the store's -dedup.minScrapeInterval the same value.
  scrape_interval: 15s

scrape_configs:
  # Every agent scrapes the cluster role, so that node states and jobs' owners outlive any one agent. The agents
  # write the same series, so nothing is counted twice. For that reason, never give them labels that differ.
  - job_name: jobwatt-cluster
    static_configs:
      # For failover, add a second cluster role here, and a second url to both http_sd_configs below.
      - targets: ["localhost:10307"]

  - job_name: jobwatt
    http_sd_configs:
      - url: http://localhost:10307/targets
    # A node's name alone chooses its agent. vmagent's own -promscrape.cluster flags hash all of a target's
    # labels, so with them a node could change agents whenever it is powered down.
    relabel_configs: &own_nodes
      - action: hashmod
        source_labels: [slurm_node]
        modulus: 2  # This is the number of agents.
        target_label: __tmp_agent
      - action: keep
        source_labels: [__tmp_agent]
        regex: "%{AGENT}"
    metric_relabel_configs:
      # This drops the node's own names for itself and its cluster, so that those from the cluster role win.
      - action: labeldrop
        regex: exported_(slurm_node|cluster)

  # This job scrapes the nodes that Slurm has powered down, only for the alert JobwattPoweredDownNodeDrawsPower.
  # Its scrapes are meant to fail, so keep it out of any alert on `up`.
  - job_name: jobwatt-off
    scrape_interval: 1m
    http_sd_configs:
      - url: http://localhost:10307/targets/off
    relabel_configs: *own_nodes
    metric_relabel_configs:
      - action: keep
        source_labels: [__name__]
        regex: jobwatt_(node_info|last_sample_time_seconds)
      - action: labeldrop
        regex: exported_(slurm_node|cluster)

  # Each agent scrapes itself, for the alerts in agents.rules.yml.
  - job_name: jobwatt-agent
    static_configs:
      - targets: ["localhost:8429"]
        labels:
          instance: "agent%{AGENT}"
    metric_relabel_configs:
      - action: keep
        source_labels: [__name__]
        regex: vm_(app_uptime_seconds|persistentqueue_bytes_dropped_total)|vmagent_remotewrite_packets_dropped_total
