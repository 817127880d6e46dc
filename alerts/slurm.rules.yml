# Alerts on what Slurm reports. They need state.rules.yml and the cluster role, `jobwatt cluster`.
# Each number that a site may want to change is marked "threshold".
#
# A node's reason is looked up for the alert's text. It is not a label of the alert, so that rewording
# the reason does not start the alert anew. Older releases of vmalert give nil for a label that is
# absent, which is why the lookup has `or` for the label cluster.
groups:
  # This alert has no delay and a short interval, so that it fires in time to inhibit other exporters' alerts
  # for the node.
  - name: jobwatt-power-saving
    interval: 30s
    rules:
      - alert: JobwattNodePoweredDown
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag=~"powered_down|powering_down|powering_up"})
        labels:
          severity: info
        annotations:
          summary: A node is powered down
          description: >-
            {{ $labels.slurm_node }} is powered down, or on its way down or up.
          runbook_url: docs/alerts.md#jobwattnodepowereddown

  - name: jobwatt-node-states
    interval: 1m
    rules:
      # Slurm itself drains a node in order to reboot it or power it down, and such a drain is skipped.
      - alert: JobwattNodeDrained
        expr: |
          slurm_node:jobwatt_drained:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"power_down|reboot_requested"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A node is drained
          description: >-
            {{ $labels.slurm_node }} is drained. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattnodedrained

      - alert: JobwattNodeDrained
        expr: |
          slurm_node:jobwatt_drained:info
            and on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="reboot_issued"}
        for: 5m
        labels:
          severity: info
        annotations:
          summary: A drained node is asleep
          description: >-
            {{ $labels.slurm_node }} is drained and asleep. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattnodedrained

      # A draining node's last job may run for days, perhaps on the faulty part that the node was drained for.
      - alert: JobwattNodeDraining
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag=~"drain|fail"})
            unless on (cluster, slurm_node) slurm_node:jobwatt_drained:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"power_down|reboot_requested"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A node is draining
          description: >-
            {{ $labels.slurm_node }} is draining, and still has jobs. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattnodedraining

      - alert: JobwattNodeDrainedWithoutReason
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag="drain"})
            unless on (cluster, slurm_node) slurm_node:jobwatt_reason:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"power_down|reboot_requested"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A drained node has lost its reason
          description: >-
            {{ $labels.slurm_node }} is drained, and Slurm does not say why.
          runbook_url: docs/alerts.md#jobwattnodedrainedwithoutreason

      # Slurm also powers down a node that has crashed. That must not hide the crash, so the reason
      # "Not responding" fires even for a powered-down node.
      - alert: JobwattNodeDown
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_state:info{state="down"})
            unless on (cluster, slurm_node) (
              slurm_node:jobwatt_expected_off:info
                unless on (cluster, slurm_node) slurm_node:jobwatt_reason:info{reason="Not responding"}
            )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A node is down
          description: >-
            {{ $labels.slurm_node }} is down. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattnodedown

      # Slurm may never mark a node down if its slurmd has not registered, so JobwattNodeDown would miss it.
      - alert: JobwattNodeNotResponding
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag="not_responding"})
            unless on (cluster, slurm_node) slurm_node:jobwatt_state:info{state=~"down|future"}
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"drain|fail"}
            unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
            unless on (cluster) cluster:jobwatt_slurm_outdated:info
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A node does not respond, and is not marked down
          description: >-
            {{ $labels.slurm_node }} does not answer slurmctld, which has not marked it down.
          runbook_url: docs/alerts.md#jobwattnodenotresponding

      # Gives the time of a node's drain, with a margin, for each job that reached the node after that time.
      - record: slurm_job_id:jobwatt_drain_time_seconds:min
        expr: |
          min by (cluster, slurm_node, slurm_job_id) (
            min by (cluster, slurm_node) (
              jobwatt_slurm_node_drain_start_time_seconds
                unless on (cluster, job, instance) instance:jobwatt_outdated_replica:info
            ) + 1 * 60  # threshold: seconds after the drain, allowing for clock differences and prologs
            < on (cluster, slurm_node) group_right () (
              jobwatt_job_start_time_seconds
              * on (cluster, job, instance) group_left (slurm_node)
                topk by (cluster, job, instance) (1, jobwatt_node_info == 1)
            )
          )

      # A job counts only if both the node and the controller say that it started after the drain. The node's
      # start alone can be late, because a job may reach a node long after it was given that node. The
      # controller's alone can be late, because a requeued job starts again elsewhere. So while PrivateData
      # hides the controller's start times, the node's start is not used by itself. Otherwise it is, for a job
      # that the controller does not list.
      - alert: JobwattDrainedNodeAllocated
        expr: |
          (
            group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag="drain"})
              and on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"powered_down|powering_down|powering_up"}
              and on (cluster, slurm_node) slurm_node:jobwatt_state:info{state=~"allocated|mixed"}
            or
            group by (cluster, slurm_node) (
              slurm_job_id:jobwatt_drain_time_seconds:min
                < on (cluster, slurm_job_id) group_left () (
                  min by (cluster, slurm_job_id) (jobwatt_slurm_job_start_time_seconds)
                  or max by (cluster, slurm_job_id) (slurm_job_id:jobwatt_drain_time_seconds:min) + 1
                    unless on (cluster) (
                      jobwatt_withheld_info{data="jobs"} and on (cluster, job, instance) jobwatt_slurm_up
                    )
                )
            ) and on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="drain"}
          )
          unless on (cluster) cluster:jobwatt_slurm_outdated:info
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A drained node was given a job
          description: >-
            {{ $labels.slurm_node }} is drained, yet it was given a job. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattdrainednodeallocated

      - alert: JobwattDrainedNodePoweredUp
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag="drain"})
            and on (cluster, slurm_node) (
              slurm_node:jobwatt_flag:info{flag="powering_up"}
              or
              slurm_node:jobwatt_flag:info{flag="powered_down"} offset 15m
                and on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="drain"} offset 15m
                unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"powered_down|powering_down"}
                unless on (cluster, slurm_node) stddev_over_time(jobwatt_slurm_node_drain_start_time_seconds[15m]) > 0.1
            )
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"reboot_requested|reboot_issued"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A drained node was powered up
          description: >-
            {{ $labels.slurm_node }} is drained, yet it was powered up. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattdrainednodepoweredup

      - alert: JobwattNodeStuckPoweringUp
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag="powering_up"})
            unless on (cluster) cluster:jobwatt_slurm_outdated:info
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: A node takes too long to power up
          description: >-
            {{ $labels.slurm_node }} is still powering up.
          runbook_url: docs/alerts.md#jobwattnodestuckpoweringup

      # The flag not_responding tells a node that failed to power up from one that is merely powered down.
      - alert: JobwattNodeResumeFailed
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_state:info{state="down"})
            and on (cluster, slurm_node) (
              slurm_node:jobwatt_reason:info{reason=~"(?s).*ResumeTimeout reached.*"}
              or
              slurm_node:jobwatt_flag:info{flag="powered_down"}
                and on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="not_responding"}
            )
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="powering_up"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A node did not wake up
          description: >-
            Slurm gave up waking {{ $labels.slurm_node }}. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattnoderesumefailed

      - alert: JobwattPoweredDownNodeDrawsPower
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag="powered_down"})
            and on (cluster, slurm_node) (
              jobwatt_node_info == 1
                and on (cluster, job, instance) stddev_over_time(jobwatt_last_sample_time_seconds[3m]) > 0.1
            )
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"powering_down|powering_up"}
            unless on (cluster) cluster:jobwatt_slurm_outdated:info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A powered-down node is running
          description: >-
            Slurm thinks that {{ $labels.slurm_node }} is off, yet its exporter takes samples.
          runbook_url: docs/alerts.md#jobwattpowereddownnodedrawspower

      - alert: JobwattDrainedNodeWastingPower
        expr: |
          slurm_node:jobwatt_drained:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="not_responding"}
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: A drained node has been on for hours
          description: >-
            {{ $labels.slurm_node }} has been drained and switched on for hours. Reason:
            {{ with printf "slurm_node:jobwatt_reason:info{cluster=%q,slurm_node=%q}"
            (or $labels.cluster "") $labels.slurm_node | query }}{{ . | first | label "reason" }}{{ else }}none{{ end }}
          runbook_url: docs/alerts.md#jobwattdrainednodewastingpower

  - name: jobwatt-slurm-against-nodes
    interval: 1m
    rules:
      # These two rules give the range of jobwatt's figures for a node. They take both the current and the
      # average power, because Slurm has both. Only the upper one has GPUs, because Slurm's may or may not.
      - record: slurm_node:jobwatt_power_watts:max
        expr: |
          max by (cluster, slurm_node) (
            max by (cluster, job, instance) (
              {__name__=~"jobwatt_node_power_watts|jobwatt_node_power_average_watts|instance:jobwatt_measured_power_watts:sum"} > 0
            )
              * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
          )

      - record: slurm_node:jobwatt_power_watts:min
        expr: |
          min by (cluster, slurm_node) (
            min by (cluster, job, instance) ({__name__=~"jobwatt_node_power_watts|jobwatt_node_power_average_watts"} > 0)
              * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
          )

      - alert: JobwattSlurmPowerImplausible
        expr: |
          (
            max by (cluster, slurm_node) (
              {__name__=~"jobwatt_slurm_node_power_watts|jobwatt_slurm_node_power_average_watts"}
                unless on (cluster, job, instance) instance:jobwatt_outdated_replica:info
            ) > 20000  # threshold: more watts than any node draws
            or
            max by (cluster, slurm_node) (
              {__name__=~"jobwatt_slurm_node_power_watts|jobwatt_slurm_node_power_average_watts"}
                unless on (cluster, job, instance) instance:jobwatt_outdated_replica:info
            ) > max_over_time(slurm_node:jobwatt_power_watts:max[15m])
              * 10  # threshold: times the highest measured power, with room for a BMC that sees the whole node
            or
            max by (cluster, slurm_node) (
              jobwatt_slurm_node_power_watts > 0
                unless on (cluster, job, instance) instance:jobwatt_outdated_replica:info
            ) < min_over_time(slurm_node:jobwatt_power_watts:min[15m])
              * 0.5  # threshold: times the lowest measured power
          )
          unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
          unless on (cluster) cluster:jobwatt_slurm_outdated:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Slurm's watts for a node are implausible
          description: >-
            Slurm shows {{ printf "%.0f" $value }} W for {{ $labels.slurm_node }}, which is impossible or
            far from what jobwatt measures there.
          runbook_url: docs/alerts.md#jobwattslurmpowerimplausible

      - alert: JobwattExporterMissing
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_state:info{state=~"idle|mixed|allocated"})
            unless on (cluster, slurm_node) jobwatt_node_info{slurm_power!="off"} == 1
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="not_responding"}
            unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
            unless on (cluster, slurm_node) jobwatt_slurm_node_excluded_info == 1
            unless on (cluster) cluster:jobwatt_slurm_outdated:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A node is up and does not report
          description: >-
            Slurm says that {{ $labels.slurm_node }} is up, and no exporter reports for it.
          runbook_url: docs/alerts.md#jobwattexportermissing

  # Reading a metric with a job id is costly, so this group runs as seldom as a query's lookback of 5 minutes allows.
  - name: jobwatt-slurm-against-jobs
    interval: 4m
    rules:
      - alert: JobwattJobsNotFound
        expr: |
          instance:jobwatt_node_sampling:info
            and on (cluster, slurm_node) slurm_node:jobwatt_state:info{state=~"allocated|mixed"}
            unless on (cluster, job, instance) jobwatt_job_cpus
            unless on (cluster, job, instance) jobwatt_withheld_info{data="jobs"}
            unless on (cluster) cluster:jobwatt_slurm_outdated:info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: An exporter does not find its node's jobs
          description: >-
            Slurm has jobs on {{ $labels.slurm_node }}, and its exporter finds none.
          runbook_url: docs/alerts.md#jobwattjobsnotfound

  - name: jobwatt-cluster-role
    interval: 1m
    rules:
      - alert: JobwattSlurmUnreachable
        expr: |
          max by (cluster) (jobwatt_slurm_up) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The cluster role cannot read Slurm
          description: >-
            Polls of Slurm{{ with $labels.cluster }} on {{ . }}{{ end }} are failing, so node states are out of date.
            The cluster role's status page says why.
          runbook_url: docs/alerts.md#jobwattslurmunreachable

      # This relies on the cluster role's own gauge. A scrape without jobs proves nothing, because the role
      # may not have asked for jobs, or may be hiding them from Prometheus.
      - alert: JobwattSlurmJobsHidden
        expr: |
          max by (cluster, job, instance) (jobwatt_slurm_sees_no_jobs == 1 and jobwatt_slurm_up == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The cluster role sees allocated nodes and no jobs
          description: >-
            Slurm shows the cluster role at {{ $labels.instance }} allocated nodes and no jobs, so jobs' owners are being lost.
            Under PrivateData=jobs, its user must be an operator:
            sacctmgr add user jobwatt-cluster account=ACCOUNT adminlevel=operator
          runbook_url: docs/alerts.md#jobwattslurmjobshidden

      - alert: JobwattClusterExporterMissing
        expr: |
          (
            group by (cluster) (jobwatt_node_info or max_over_time(jobwatt_slurm_up[1d]))
            or on () absent(jobwatt_slurm_up)
          )
          unless on (cluster) jobwatt_slurm_up
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The cluster role is gone
          description: >-
            No cluster role reports{{ with $labels.cluster }} for {{ . }}{{ end }}, so node states and jobs'
            accounts are unknown.
          runbook_url: docs/alerts.md#jobwattclusterexportermissing
