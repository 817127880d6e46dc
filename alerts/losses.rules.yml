# Alerts on figures that are lost before they can be billed. They need state.rules.yml, but not
# `jobwatt cluster`. Each number that a site may want to change is marked "threshold".
groups:
  - name: jobwatt-losses
    interval: 2m
    rules:
      # These two counters start anew with each process, and may be above 0 at their first scrape. increase()
      # would miss that, so the alerts fire if a counter differs from its value of 30 minutes ago, or had none.
      # Recording only the few counters that are above 0 makes that comparison cheap.
      - record: limit:jobwatt_limit_hits:max
        expr: max by (cluster, job, instance, limit) (jobwatt_limit_hits_total > 0)

      - record: instance:jobwatt_otlp_dropped:max
        expr: max by (cluster, job, instance) (jobwatt_otlp_dropped_total > 0)

      - alert: JobwattLimitReached
        expr: |
          (
            limit:jobwatt_limit_hits:max unless limit:jobwatt_limit_hits:max
              == last_over_time(limit:jobwatt_limit_hits:max[1h] offset 30m)
          )
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_on:info
        labels:
          severity: warning
        annotations:
          summary: An exporter has reached a limit
          description: >-
            {{ $labels.slurm_node }} has reached the limit {{ $labels.limit }}.
            {{ if eq $labels.limit "jobs" }}Further jobs are counted as unidentified. Remove leaked job cgroups.
            {{- else if eq $labels.limit "steps" }}Further steps have no series or records of their own. Remove leaked step cgroups, or have the job run fewer steps at once.
            {{- else if eq $labels.limit "processes" }}A job's CPU time is unknown. Use JobAcctGatherType=jobacct_gather/cgroup.
            {{- else if eq $labels.limit "search" }}Jobs may be missing. Point --path.cgroupfs closer to Slurm's cgroups.
            {{- else if eq $labels.limit "file_size" }}A kernel file was too large to be read. Check what --path.sysfs, --path.procfs and --path.cgroupfs point to.
            {{- else if eq $labels.limit "descriptors" }}Sampling costs more CPU time. Raise LimitNOFILE.
            {{- else if eq $labels.limit "watches" }}The shortest steps have no figures of their own. Raise the fs.inotify sysctls.
            {{- else if eq $labels.limit "ended" }}Ended jobs and steps may leave before they are scraped. Raise --ended.max.
            {{- else if eq $labels.limit "records" }}Records were lost. Repair the state folder.
            {{- else if eq $labels.limit "counters" }}Steps get their CPUs' clock rates instead of their own. Raise LimitNOFILE, or set ConstrainCores=yes.
            {{- else if eq $labels.limit "records_size" }}Jobs' records are kept for under a day. Raise --records.max-size.
            {{- else if eq $labels.limit "step_records" }}Steps' records are kept for under a day. Raise --records.max-size.
            {{- else if eq $labels.limit "state_size" }}A restart would set the counters to 0. Lower --ended.max, and remove leaked job cgroups.
            {{- else if eq $labels.limit "cgroup_events" }}The shortest steps get estimates or no record. Look for a job that starts steps in a tight loop.
            {{- else if eq $labels.limit "gpu_search" }}A process has too many files open, so its job may not be charged for an Intel GPU. Have it open its GPUs first.
            {{- else }}Its log has the remedy.{{ end }}
          runbook_url: docs/alerts.md#jobwattlimitreached

      - alert: JobwattOtlpDropped
        expr: |
          (
            instance:jobwatt_otlp_dropped:max unless instance:jobwatt_otlp_dropped:max
              == last_over_time(instance:jobwatt_otlp_dropped:max[1h] offset 30m)
          )
          * on (cluster, job, instance) group_left (slurm_node) (
            instance:jobwatt_node_on:info
            or on (cluster, job, instance) group by (cluster, job, instance) (jobwatt_slurm_up)
          )
        labels:
          severity: warning
        annotations:
          summary: Ended jobs never reached the collector
          description: >-
            {{ or $labels.slurm_node $labels.instance }} has given up pushing the final values of
            {{ printf "%.0f" $value }} jobs and steps. Check the collector, and the exporter's log.
          runbook_url: docs/alerts.md#jobwattotlpdropped

      # One alert stands for all nodes, because they share one slurm.conf and so all withhold the same data.
      - alert: JobwattDataWithheld
        expr: count by (cluster, job, data) (jobwatt_withheld_info == 1)
        for: 4m
        labels:
          severity: critical
        annotations:
          summary: Exporters withhold data from Prometheus
          description: >-
            Scrapes of {{ printf "%.0f" $value }} of the targets of {{ $labels.job }} lack their {{ $labels.data }}, since Slurm's
            PrivateData hides them or is unknown. Have Prometheus authenticate, with a password or client certificates
            in --web.config.file, or open the port to everybody with --web.allow-anonymous.
          runbook_url: docs/alerts.md#jobwattdatawithheld

      - alert: JobwattHistoryFailing
        expr: max by (cluster, job, instance) (jobwatt_history_up) == 0
        for: 4m
        labels:
          severity: critical
        annotations:
          summary: The job history cannot be written
          description: >-
            The cluster role at {{ $labels.instance }} cannot use its history. Its log has the cause, which may be a full disk.
          runbook_url: docs/alerts.md#jobwatthistoryfailing

      - alert: JobwattHistoryDiskLow
        expr: |
          min by (cluster, job, instance) (jobwatt_history_disk_free_bytes) / 2^20
            < 1024  # threshold: MiB
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: The job history's disk is nearly full
          description: >-
            The history at {{ $labels.instance }} has room for {{ printf "%.0f" $value }} MiB more. Free some space, or set --history.retention.
          runbook_url: docs/alerts.md#jobwatthistorydisklow

      # One alert stands for all nodes, because a wrong password or a firewall affects them all. The cluster role
      # leaves out the nodes that Slurm has as down or off. While the history fails, every node falls behind.
      - alert: JobwattHistoryNodesBehind
        expr: |
          count by (cluster, job, instance) (
            jobwatt_history_node_behind_seconds
              > 900  # threshold: seconds
          )
          unless on (cluster, job, instance) jobwatt_history_up == 0
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: Nodes' journals are not being collected
          description: >-
            The history at {{ $labels.instance }} is behind for {{ printf "%.0f" $value }} of the running nodes. Its status page
            and its log name them, with the cause.
          runbook_url: docs/alerts.md#jobwatthistorynodesbehind

      # The count falls when retention removes old holes, so only a rise matters.
      - alert: JobwattHistoryHole
        expr: |
          max by (cluster, job, instance) (jobwatt_history_holes > 0)
            unless max by (cluster, job, instance) (jobwatt_history_holes)
              <= max by (cluster, job, instance) (last_over_time(jobwatt_history_holes[7d] offset 30m))
        labels:
          severity: warning
        annotations:
          summary: Entries of a node's journal were lost
          description: >-
            The history at {{ $labels.instance }} has a new hole, so a bill may be too low. jobwatt report names the nodes.
          runbook_url: docs/alerts.md#jobwatthistoryhole

      - alert: JobwattRunsWithoutOwner
        expr: |
          max by (cluster, job, instance) (jobwatt_history_runs_without_owner)
            > 0  # threshold: runs
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: Runs cannot be billed to anybody
          description: >-
            The history at {{ $labels.instance }} has no owner for {{ printf "%.0f" $value }} of this month's runs. Check
            that sacct works for the cluster role's user, and shows it all jobs.
          runbook_url: docs/alerts.md#jobwattrunswithoutowner

      # Last month begins up to 62 days ago. Older releases of Prometheus do not publish their retention, and a
      # limit on size gives no time. In those cases the alert waits until Prometheus has removed its first
      # block, and then goes by the age of the oldest data.
      - alert: JobwattRetentionTooShort
        expr: |
          (
            (prometheus_tsdb_retention_limit_seconds > 0)
            or
            (time() - prometheus_tsdb_lowest_timestamp_seconds) and prometheus_tsdb_time_retentions_total > 0
          ) / 86400
            < 62  # threshold: days that a bill must reach back
          or
          ((time() - prometheus_tsdb_lowest_timestamp_seconds) and prometheus_tsdb_size_retentions_total > 0) / 86400
            < 62  # threshold: the same number of days, for a limit on size
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Prometheus does not keep last month
          description: >-
            The Prometheus at {{ $labels.instance }} keeps about {{ printf "%.0f" $value }} days, which is too few for last
            month's bill. Start it with --storage.tsdb.retention.time=100d, and raise any --storage.tsdb.retention.size.
          runbook_url: docs/alerts.md#jobwattretentiontooshort
