# Tests of losses.rules.yml. Run `promtool test rules alerts/*.test.yml`.
rule_files: [state.rules.yml, losses.rules.yml]
evaluation_interval: 1m
group_eval_order: [jobwatt-state, jobwatt-losses]
tests:
  - name: limits that are reached before the first scrape, later, again after a restart, and never
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x100}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x100}
      - {series: 'jobwatt_limit_hits_total{instance="n1", limit="records"}', values: 24x100}
      - {series: 'jobwatt_limit_hits_total{instance="n1", limit="ended"}', values: 0x49 5x50}
      - {series: 'jobwatt_limit_hits_total{instance="n1", limit="jobs"}', values: 9x49 2x50}
      - {series: 'jobwatt_limit_hits_total{instance="n1", limit="steps"}', values: 0x100}
    alert_rule_test:
      - alertname: JobwattLimitReached
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, limit: records}
            exp_annotations:
              summary: An exporter has reached a limit
              description: >-
                n1 has reached the limit records. Records were lost. Repair the state folder.
              runbook_url: docs/alerts.md#jobwattlimitreached
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, limit: jobs}
            exp_annotations:
              summary: An exporter has reached a limit
              description: >-
                n1 has reached the limit jobs. Further jobs are counted as unidentified. Remove leaked job cgroups.
              runbook_url: docs/alerts.md#jobwattlimitreached
      - {alertname: JobwattLimitReached, eval_time: 44m, exp_alerts: []}
      - alertname: JobwattLimitReached
        eval_time: 54m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, limit: ended}
            exp_annotations:
              summary: An exporter has reached a limit
              description: >-
                n1 has reached the limit ended. Ended jobs and steps may leave before they are scraped. Raise --ended.max.
              runbook_url: docs/alerts.md#jobwattlimitreached
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, limit: jobs}
            exp_annotations:
              summary: An exporter has reached a limit
              description: >-
                n1 has reached the limit jobs. Further jobs are counted as unidentified. Remove leaked job cgroups.
              runbook_url: docs/alerts.md#jobwattlimitreached
      - {alertname: JobwattLimitReached, eval_time: 90m, exp_alerts: []}

  - name: failed scrapes do not raise an old count again, and a limit of a newer exporter has a text
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x100}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x100}
      - {series: 'jobwatt_limit_hits_total{instance="n1", limit="ended"}', values: 5x39 stale _x9 5x50}
      - {series: 'jobwatt_limit_hits_total{instance="n1", limit="new"}', values: 0x69 1+1x30}
    alert_rule_test:
      - {alertname: JobwattLimitReached, eval_time: 56m, exp_alerts: []}
      - alertname: JobwattLimitReached
        eval_time: 76m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, limit: new}
            exp_annotations:
              summary: An exporter has reached a limit
              description: >-
                n1 has reached the limit new. Its log has the remedy.
              runbook_url: docs/alerts.md#jobwattlimitreached

  - name: a search for a process's GPUs that was cut short
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x10}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x10}
      - {series: 'jobwatt_limit_hits_total{instance="n1", limit="gpu_search"}', values: 0+60x10}
    alert_rule_test:
      - alertname: JobwattLimitReached
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, limit: gpu_search}
            exp_annotations:
              summary: An exporter has reached a limit
              description: >-
                n1 has reached the limit gpu_search. A process has too many files open,
                so its job may not be charged for an Intel GPU. Have it open its GPUs first.
              runbook_url: docs/alerts.md#jobwattlimitreached

  - name: final values that a node or the cluster role gave up
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x100}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x100}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2"}', values: 1x100}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n2"}', values: 0+60x100}
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x100}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x100}
      - {series: 'jobwatt_otlp_dropped_total{instance="n1"}', values: 9x100}
      - {series: 'jobwatt_otlp_dropped_total{instance="n2"}', values: 0x100}
      - {series: 'jobwatt_otlp_dropped_total{instance="ctl"}', values: 0x9 3x90}
    alert_rule_test:
      - alertname: JobwattOtlpDropped
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1}
            exp_annotations:
              summary: Ended jobs never reached the collector
              description: >-
                n1 has given up pushing the final values of 9 jobs and steps. Check the collector, and the exporter's log.
              runbook_url: docs/alerts.md#jobwattotlpdropped
          - exp_labels: {severity: warning, instance: ctl}
            exp_annotations:
              summary: Ended jobs never reached the collector
              description: >-
                ctl has given up pushing the final values of 3 jobs and steps. Check the collector, and the exporter's log.
              runbook_url: docs/alerts.md#jobwattotlpdropped
      - {alertname: JobwattOtlpDropped, eval_time: 50m, exp_alerts: []}

  - name: data are withheld for good, or only until PrivateData is known
    interval: 1m
    input_series:
      - {series: 'jobwatt_withheld_info{job="jobwatt", instance="n1", data="jobs"}', values: 1x20}
      - {series: 'jobwatt_withheld_info{job="jobwatt", instance="n2", data="jobs"}', values: 1x20}
      - {series: 'jobwatt_withheld_info{job="jobwatt-cluster", instance="ctl", data="nodes"}', values: 1x20}
      - {series: 'jobwatt_withheld_info{job="jobwatt-cluster", instance="ctl", data="jobs"}', values: 1x1 stale}
    alert_rule_test:
      - {alertname: JobwattDataWithheld, eval_time: 2m, exp_alerts: []}
      - alertname: JobwattDataWithheld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: jobwatt, data: jobs}
            exp_annotations:
              summary: Exporters withhold data from Prometheus
              description: >-
                Scrapes of 2 of the targets of jobwatt lack their jobs, since Slurm's PrivateData hides them or is unknown.
                Have Prometheus authenticate, with a password or client certificates in --web.config.file, or open the port to
                everybody with --web.allow-anonymous.
              runbook_url: docs/alerts.md#jobwattdatawithheld
          - exp_labels: {severity: critical, job: jobwatt-cluster, data: nodes}
            exp_annotations:
              summary: Exporters withhold data from Prometheus
              description: >-
                Scrapes of 1 of the targets of jobwatt-cluster lack their nodes, since Slurm's PrivateData hides them or is
                unknown. Have Prometheus authenticate, with a password or client certificates in --web.config.file, or open
                the port to everybody with --web.allow-anonymous.
              runbook_url: docs/alerts.md#jobwattdatawithheld

  - name: a short retention is stated, or shows in what has been removed
    interval: 1m
    input_series:
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="default"}', values: -86400x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="default"}', values: 0x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="default"}', values: 0x20}
      - {series: 'prometheus_tsdb_retention_limit_seconds{instance="default"}', values: 1296000x20}
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="old-release"}', values: -1382400x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="old-release"}', values: 2x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="old-release"}', values: 0x20}
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="small-disk"}', values: -3456000x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="small-disk"}', values: 0x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="small-disk"}', values: 1x20}
      - {series: 'prometheus_tsdb_retention_limit_seconds{instance="small-disk"}', values: 8640000x20}
      # None of these.
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="young"}', values: -259200x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="young"}', values: 0x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="young"}', values: 0x20}
      - {series: 'prometheus_tsdb_retention_limit_seconds{instance="young"}', values: 8640000x20}
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="young-old-release"}', values: -259200x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="young-old-release"}', values: 0x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="young-old-release"}', values: 0x20}
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="full"}', values: -8985600x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="full"}', values: 7x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="full"}', values: 0x20}
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="by-size"}', values: -17280000x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="by-size"}', values: 0x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="by-size"}', values: 3x20}
      - {series: 'prometheus_tsdb_retention_limit_seconds{instance="by-size"}', values: 0x20}
      - {series: 'prometheus_tsdb_lowest_timestamp_seconds{instance="just-raised"}', values: -1382400x20}
      - {series: 'prometheus_tsdb_time_retentions_total{instance="just-raised"}', values: 2x20}
      - {series: 'prometheus_tsdb_size_retentions_total{instance="just-raised"}', values: 0x20}
      - {series: 'prometheus_tsdb_retention_limit_seconds{instance="just-raised"}', values: 8640000x20}
    alert_rule_test:
      - {alertname: JobwattRetentionTooShort, eval_time: 4m, exp_alerts: []}
      - alertname: JobwattRetentionTooShort
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: default}
            exp_annotations:
              summary: Prometheus does not keep last month
              description: >-
                The Prometheus at default keeps about 15 days, which is too few for last month's bill. Start it with
                --storage.tsdb.retention.time=100d, and raise any --storage.tsdb.retention.size.
              runbook_url: docs/alerts.md#jobwattretentiontooshort
          - exp_labels: {severity: warning, instance: old-release}
            exp_annotations:
              summary: Prometheus does not keep last month
              description: >-
                The Prometheus at old-release keeps about 16 days, which is too few for last month's bill. Start it with
                --storage.tsdb.retention.time=100d, and raise any --storage.tsdb.retention.size.
              runbook_url: docs/alerts.md#jobwattretentiontooshort
          - exp_labels: {severity: warning, instance: small-disk}
            exp_annotations:
              summary: Prometheus does not keep last month
              description: >-
                The Prometheus at small-disk keeps about 40 days, which is too few for last month's bill. Start it with
                --storage.tsdb.retention.time=100d, and raise any --storage.tsdb.retention.size.
              runbook_url: docs/alerts.md#jobwattretentiontooshort

  - name: one history fills its disk, and another has nodes behind, a new hole and runs without an owner
    interval: 1m
    input_series:
      - {series: 'jobwatt_history_up{instance="full"}', values: 1x11 0x38}
      - {series: 'jobwatt_history_disk_free_bytes{instance="full"}', values: 2147483648x9 0x40}
      - {series: 'jobwatt_history_node_behind_seconds{instance="full", slurm_node="n1"}', values: _x12 60+60x38}
      - {series: 'jobwatt_history_holes{instance="full"}', values: 3x37 1x12}
      - {series: 'jobwatt_history_runs_without_owner{instance="full"}', values: 2x9 0x40}
      - {series: 'jobwatt_history_up{instance="head"}', values: 1x50}
      - {series: 'jobwatt_history_node_behind_seconds{instance="head", slurm_node="n1"}', values: 60+60x50}
      - {series: 'jobwatt_history_node_behind_seconds{instance="head", slurm_node="n2"}', values: 60+60x50}
      - {series: 'jobwatt_history_node_behind_seconds{instance="head", slurm_node="n3"}', values: 90x50}
      - {series: 'jobwatt_history_holes{instance="head"}', values: 0x39 1x10}
      - {series: 'jobwatt_history_runs_without_owner{instance="head"}', values: 0x9 5x40}
    alert_rule_test:
      - {alertname: JobwattHistoryFailing, eval_time: 8m, exp_alerts: []}
      - alertname: JobwattHistoryFailing
        eval_time: 44m
        exp_alerts:
          - exp_labels: {severity: critical, instance: full}
            exp_annotations:
              summary: The job history cannot be written
              description: >-
                The cluster role at full cannot use its history. Its log has the cause, which may be a full disk.
              runbook_url: docs/alerts.md#jobwatthistoryfailing
      - {alertname: JobwattHistoryDiskLow, eval_time: 8m, exp_alerts: []}
      - alertname: JobwattHistoryDiskLow
        eval_time: 44m
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations:
              summary: The job history's disk is nearly full
              description: >-
                The history at full has room for 0 MiB more. Free some space, or set --history.retention.
              runbook_url: docs/alerts.md#jobwatthistorydisklow
      - {alertname: JobwattHistoryNodesBehind, eval_time: 12m, exp_alerts: []}
      - alertname: JobwattHistoryNodesBehind
        eval_time: 44m
        exp_alerts:
          - exp_labels: {severity: warning, instance: head}
            exp_annotations:
              summary: Nodes' journals are not being collected
              description: >-
                The history at head is behind for 2 of the running nodes. Its status page and its log name them, with the cause.
              runbook_url: docs/alerts.md#jobwatthistorynodesbehind
      - {alertname: JobwattHistoryHole, eval_time: 38m, exp_alerts: []}
      - alertname: JobwattHistoryHole
        eval_time: 46m
        exp_alerts:
          - exp_labels: {severity: warning, instance: head}
            exp_annotations:
              summary: Entries of a node's journal were lost
              description: >-
                The history at head has a new hole, so a bill may be too low. jobwatt report names the nodes.
              runbook_url: docs/alerts.md#jobwatthistoryhole
      - {alertname: JobwattRunsWithoutOwner, eval_time: 24m, exp_alerts: []}
      - alertname: JobwattRunsWithoutOwner
        eval_time: 44m
        exp_alerts:
          - exp_labels: {severity: warning, instance: head}
            exp_annotations:
              summary: Runs cannot be billed to anybody
              description: >-
                The history at head has no owner for 5 of this month's runs. Check that sacct works for the cluster role's
                user, and shows it all jobs.
              runbook_url: docs/alerts.md#jobwattrunswithoutowner
