# Alerts on the agents and the store themselves. They need the job jobwatt-agent in vmagent.yml.
# Each number that a site may want to change is marked "threshold".
groups:
  - name: jobwatt-agents
    interval: 30s
    rules:
      # The agents are named, so that the alert also fires for one that never started. Add a line for each
      # further agent. A store that has just started proves nothing, because the agents' queues come first.
      # The last part keeps the alert firing until the nodes' JobwattExporterMissing, which it inhibits, have ended.
      - alert: JobwattAgentDown
        expr: |
          (
            absent_over_time(up{job="jobwatt-agent", instance="agent0"}[1m])
            or absent_over_time(up{job="jobwatt-agent", instance="agent1"}[1m])
          )
          and on () min_over_time(vm_app_uptime_seconds{job="victoria-metrics"}[1m])
            > 5 * 60  # threshold: seconds that the agents have to send their queues after the store starts
          or
          group by (job, instance) (ALERTS{alertname="JobwattAgentDown", alertstate="firing"})
          and on (job, instance) vm_app_uptime_seconds
            < 3 * 60  # threshold: seconds for which the alert goes on after the agent starts
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: An agent sends nothing to the store
          description: >-
            Nothing arrives from {{ $labels.instance }}. If it is not running, its nodes are not scraped, and jobs that
            end there lose their final values. Start vmagent, or see in its log why it cannot reach the store.
          runbook_url: docs/guide/large-clusters.md#jobwattagentdown

      - alert: JobwattAgentDroppedSamples
        expr: |
          group by (job, instance) (
            increase(vm_persistentqueue_bytes_dropped_total{job="jobwatt-agent"}[1h]) > 0
            or increase(vmagent_remotewrite_packets_dropped_total{job="jobwatt-agent"}[1h]) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: An agent has dropped samples
          description: >-
            The queue of {{ $labels.instance }} was full, or the store refused its samples. Its log says which.
            For a full queue, raise -remoteWrite.maxDiskUsagePerURL.
          runbook_url: docs/guide/large-clusters.md#jobwattagentdroppedsamples

      # No rule can fire while the store or vmalert is down. So this one always fires, and its end is the news.
      - alert: JobwattHeartbeat
        expr: vector(1)
        labels:
          severity: none
        annotations:
          summary: The rules are being evaluated
          description: >-
            If this alert ends, VictoriaMetrics or vmalert is down, and no other alert can fire.
          runbook_url: docs/guide/large-clusters.md#jobwattheartbeat
