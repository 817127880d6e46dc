# Routing and inhibition for jobwatt's alerts. Put your own mail, chat or pager in "administrators".
route:
  receiver: administrators
  # This sends one message for each kind of alert, however many nodes have it.
  group_by: [cluster, alertname]
  group_wait: 1m
  group_interval: 10m
  repeat_interval: 12h
  routes:
    # Only victoriametrics/agents.rules.yml has this alert. Its receiver must raise the alarm when the messages stop.
    - matchers: ['alertname = "JobwattHeartbeat"']
      receiver: heartbeat
      group_interval: 1m
      repeat_interval: 1m
    # A node that merely sleeps is no news. A drained one that sleeps has the severity info too, but is sent,
    # because it stays out of service until somebody resumes it.
    - matchers: ['alertname = "JobwattNodePoweredDown"']
      receiver: nowhere

receivers:
  - name: administrators
    webhook_configs:
      - url: http://localhost:5001/
  - name: heartbeat
    webhook_configs:
      - url: http://localhost:5002/
        send_resolved: false
  - name: nowhere

inhibit_rules:
  # When Slurm powers a node down, its other exporters go down too. These two rules silence their alerts,
  # which get the label slurm_node from prometheus.yml. The second is for alerts without the label cluster.
  - source_matchers: ['alertname = "JobwattNodePoweredDown"']
    target_matchers: ['alertname !~ "Jobwatt.*"']
    equal: [cluster, slurm_node]
  - source_matchers: ['alertname = "JobwattNodePoweredDown"']
    target_matchers: ['alertname !~ "Jobwatt.*"', 'cluster = ""']
    equal: [slurm_node]

  # Where one event raises two alerts, these rules send only the one that says more.
  - source_matchers: ['alertname = "JobwattDrainedNodeAllocated"']
    target_matchers: ['alertname = "JobwattDrainedNodePoweredUp"']
    equal: [cluster, slurm_node]
  - source_matchers: ['alertname =~ "JobwattNodeDown|JobwattNodeDrainedWithoutReason"']
    target_matchers: ['alertname =~ "JobwattNodeDrained|JobwattNodeDraining"']
    equal: [cluster, slurm_node]
  - source_matchers: ['alertname = "JobwattNodeResumeFailed"']
    target_matchers: ['alertname = "JobwattNodeDown"']
    equal: [cluster, slurm_node]
  - source_matchers: ['alertname = "JobwattSourceFailing"', 'source = "rapl"']
    target_matchers: ['alertname = "JobwattEnergyCounterStuck"']
    equal: [cluster, slurm_node]
  - source_matchers: ['alertname = "JobwattSourceFailing"', 'source = "cgroup"']
    target_matchers: ['alertname = "JobwattJobsNotFound"']
    equal: [cluster, slurm_node]
  - source_matchers: ['alertname = "JobwattAgentDown"']
    target_matchers: ['alertname = "JobwattExporterMissing"']
