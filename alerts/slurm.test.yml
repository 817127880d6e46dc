# Tests of slurm.rules.yml. Run `promtool test rules alerts/*.test.yml`.
rule_files: [state.rules.yml, power.rules.yml, node.rules.yml, slurm.rules.yml]
evaluation_interval: 1m
group_eval_order:
  [jobwatt-state, jobwatt-power, jobwatt-values, jobwatt-job-values, jobwatt-exporters,
   jobwatt-power-saving, jobwatt-node-states, jobwatt-slurm-against-nodes, jobwatt-slurm-against-jobs,
   jobwatt-cluster-role]
tests:
  - name: drained, draining, asleep, and drained by Slurm for a reboot
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="drained", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="drained", flag="drain"}', values: 1x40}
      # Rewording the reason does not restart the alert.
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="drained", reason="first"}', values: 1x7 stale}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="drained", reason="bad \"DIMM\" {{ x }} <b>"}', values: _x8 1x30}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="asleep", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="asleep", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="asleep", flag="powered_down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="asleep", reason="fan"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="draining", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="draining", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="draining", reason="fan"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="completing", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="completing", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="completing", flag="completing"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="completing", reason="fan"}', values: 1x40}
      # None of these.
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="busy-reboot", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="busy-reboot", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="busy-reboot", flag="reboot_requested"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="reboot", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="reboot", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="reboot", flag="reboot_requested"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="sound", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="sound", flag="drain"}', values: 0x40}
    alert_rule_test:
      - {alertname: JobwattNodeDrained, eval_time: 4m, exp_alerts: []}
      - alertname: JobwattNodeDrained
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: drained}
            exp_annotations:
              summary: A node is drained
              description: "drained is drained. Reason: bad \"DIMM\" {{ x }} <b>"
              runbook_url: docs/alerts.md#jobwattnodedrained
          - exp_labels: {severity: info, slurm_node: asleep}
            exp_annotations:
              summary: A drained node is asleep
              description: "asleep is drained and asleep. Reason: fan"
              runbook_url: docs/alerts.md#jobwattnodedrained
      - {alertname: JobwattNodeDraining, eval_time: 4m, exp_alerts: []}
      - alertname: JobwattNodeDraining
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: draining}
            exp_annotations:
              summary: A node is draining
              description: >-
                draining is draining, and still has jobs. Reason: fan
              runbook_url: docs/alerts.md#jobwattnodedraining
          - exp_labels: {severity: warning, slurm_node: completing}
            exp_annotations:
              summary: A node is draining
              description: >-
                completing is draining, and still has jobs. Reason: fan
              runbook_url: docs/alerts.md#jobwattnodedraining
      - {alertname: JobwattNodeDrainedWithoutReason, eval_time: 30m, exp_alerts: []}
      - {alertname: JobwattDrainedNodeAllocated, eval_time: 30m, exp_alerts: []}
      - {alertname: JobwattDrainedNodePoweredUp, eval_time: 30m, exp_alerts: []}

  - name: a drained node is woken and loses its reason, which a push sends as 0
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 1x19 0x20}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powering_up"}', values: 0x19 1x3 0x16}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="n1", reason="fan"}', values: 1x22 0x17}
    alert_rule_test:
      - alertname: JobwattDrainedNodePoweredUp
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A drained node was powered up
              description: "n1 is drained, yet it was powered up. Reason: fan"
              runbook_url: docs/alerts.md#jobwattdrainednodepoweredup
      - alertname: JobwattDrainedNodePoweredUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A drained node was powered up
              description: "n1 is drained, yet it was powered up. Reason: none"
              runbook_url: docs/alerts.md#jobwattdrainednodepoweredup
      - alertname: JobwattNodeDrainedWithoutReason
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A drained node has lost its reason
              description: "n1 is drained, and Slurm does not say why."
              runbook_url: docs/alerts.md#jobwattnodedrainedwithoutreason

  - name: a node that wakes and is then drained by its health check was not powered up drained
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 1x19 0x20}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powering_up"}', values: 0x19 1x3 0x16}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="drain"}', values: 0x24 1x15}
    alert_rule_test:
      - {alertname: JobwattDrainedNodePoweredUp, eval_time: 30m, exp_alerts: []}

  - name: a job that starts after the drain, and one that only reaches the node after it
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_node_info{instance="after", slurm_node="after", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="after"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="after", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="after", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="after", reason="fan"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="ctl", slurm_node="after"}', values: 100x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="after", slurm_job_id="1"}', values: 500x40}
      - {series: 'jobwatt_slurm_job_start_time_seconds{instance="ctl", slurm_job_id="1"}', values: 499x40}
      - {series: 'jobwatt_node_info{instance="unlisted", slurm_node="unlisted", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="unlisted"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="unlisted", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="unlisted", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="unlisted", reason="fan"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="ctl", slurm_node="unlisted"}', values: 100x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="unlisted", slurm_job_id="2"}', values: 500x40}
      - {series: 'jobwatt_node_info{instance="before", slurm_node="before", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="before"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="before", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="before", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="before", reason="fan"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="ctl", slurm_node="before"}', values: 100x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="before", slurm_job_id="3"}', values: 500x40}
      - {series: 'jobwatt_slurm_job_start_time_seconds{instance="ctl", slurm_job_id="3"}', values: 50x40}
    alert_rule_test:
      - alertname: JobwattDrainedNodeAllocated
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, slurm_node: after}
            exp_annotations:
              summary: A drained node was given a job
              description: "after is drained, yet it was given a job. Reason: fan"
              runbook_url: docs/alerts.md#jobwattdrainednodeallocated
          - exp_labels: {severity: critical, slurm_node: unlisted}
            exp_annotations:
              summary: A drained node was given a job
              description: "unlisted is drained, yet it was given a job. Reason: fan"
              runbook_url: docs/alerts.md#jobwattdrainednodeallocated

  - name: a job is requeued off a drained node, and one starts on a resumed node whose pushed series live on
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_node_info{instance="requeued", slurm_node="requeued", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="requeued"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="requeued", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="requeued", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="requeued", reason="fan"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="ctl", slurm_node="requeued"}', values: 100x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="requeued", slurm_job_id="1"}', values: 50x40}
      - {series: 'jobwatt_slurm_job_start_time_seconds{instance="ctl", slurm_job_id="1"}', values: 500x40}
      - {series: 'jobwatt_node_info{instance="resumed", slurm_node="resumed", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="resumed"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="resumed", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="resumed", flag="drain"}', values: 0x40}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="ctl", slurm_node="resumed"}', values: 100x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="resumed", slurm_job_id="2"}', values: 500x40}
    alert_rule_test:
      - {alertname: JobwattDrainedNodeAllocated, eval_time: 5m, exp_alerts: []}

  - name: a drained sleeper is resumed, woken, and drained anew
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="drain"}', values: 1x18 0x5 1x15}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="ctl", slurm_node="n1"}', values: 1x18 stale _x5 1500x15}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 1x19 0x20}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powering_up"}', values: 0x19 1x3 0x16}
    alert_rule_test:
      - {alertname: JobwattDrainedNodePoweredUp, eval_time: 30m, exp_alerts: []}

  - name: a crashed node is still down after Slurm has powered it down
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="n1", reason="Not responding"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 0x2 1x37}
    alert_rule_test:
      - alertname: JobwattNodeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A node is down
              description: "n1 is down. Reason: Not responding"
              runbook_url: docs/alerts.md#jobwattnodedown

  - name: a node that is up is only scraped as one that is off
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="allocated"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A", slurm_power="off"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1", slurm_power="off"}', values: 0+60x40}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattExporterMissing"}', value: 1}

  - name: a busy average beside an idle node, and watts that a push has ended with 0
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_power_watts{instance="ctl", slurm_node="idle"}', values: 60x40}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="ctl", slurm_node="idle"}', values: 560x40}
      - {series: 'jobwatt_node_info{instance="idle", slurm_node="idle", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="idle"}', values: 0+60x40}
      - {series: 'jobwatt_node_power_watts{instance="idle"}', values: 50x40}
      - {series: 'jobwatt_node_power_average_watts{instance="idle"}', values: 560x40}
      - {series: 'jobwatt_slurm_node_power_watts{instance="ctl", slurm_node="ended"}', values: 0x40}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="ctl", slurm_node="ended"}', values: 0x40}
      - {series: 'jobwatt_node_info{instance="ended", slurm_node="ended", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="ended"}', values: 0+60x40}
      - {series: 'jobwatt_node_power_watts{instance="ended"}', values: 180x40}
    alert_rule_test:
      - {alertname: JobwattSlurmPowerImplausible, eval_time: 30m, exp_alerts: []}

  - name: while the cluster role is gone, alerts on node states hold and no others come
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x9 stale}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x9 stale}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="down"}', values: 1x9 stale}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n2", state="idle"}', values: 1x9 stale}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n2", flag="powered_down"}', values: 1x9 stale}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n3", state="idle"}', values: 1x9 stale}
      - {series: 'jobwatt_node_info{instance="n3", slurm_node="n3"}', values: 1x12 stale}
    alert_rule_test:
      - alertname: JobwattNodeDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A node is down
              description: "n1 is down. Reason: none"
              runbook_url: docs/alerts.md#jobwattnodedown
      - alertname: JobwattNodePoweredDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, slurm_node: n2}
            exp_annotations:
              summary: A node is powered down
              description: "n2 is powered down, or on its way down or up."
              runbook_url: docs/alerts.md#jobwattnodepowereddown
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattClusterExporterMissing"}', value: 1}
          - {labels: '{alertname="JobwattNodeDown"}', value: 1}
          - {labels: '{alertname="JobwattNodePoweredDown"}', value: 1}

  - name: down, asleep, not responding, and failed to wake
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="down", state="down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="down", flag="not_responding"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="down", reason="Not responding"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="asleep", state="down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="asleep", flag="powered_down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="silent", state="unknown"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="silent", flag="not_responding"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="failed", state="down"}', values: 0x19 1x20}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="failed", flag="powering_up"}', values: 1x19 0x20}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="failed", flag="not_responding"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="failed", flag="powered_down"}', values: 0x19 1x20}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="failed", reason="ResumeTimeout reached"}', values: _x20 1x20}
    alert_rule_test:
      - {alertname: JobwattNodeDown, eval_time: 4m, exp_alerts: []}
      - alertname: JobwattNodeDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: down}
            exp_annotations:
              summary: A node is down
              description: "down is down. Reason: Not responding"
              runbook_url: docs/alerts.md#jobwattnodedown
      - {alertname: JobwattNodeNotResponding, eval_time: 20m, exp_alerts: []}
      - alertname: JobwattNodeNotResponding
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: silent}
            exp_annotations:
              summary: A node does not respond, and is not marked down
              description: "silent does not answer slurmctld, which has not marked it down."
              runbook_url: docs/alerts.md#jobwattnodenotresponding
      - {alertname: JobwattNodeResumeFailed, eval_time: 19m, exp_alerts: []}
      - alertname: JobwattNodeResumeFailed
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: failed}
            exp_annotations:
              summary: A node did not wake up
              description: "Slurm gave up waking failed. Reason: ResumeTimeout reached"
              runbook_url: docs/alerts.md#jobwattnoderesumefailed
      - {alertname: JobwattExporterMissing, eval_time: 35m, exp_alerts: []}

  - name: a node that never finishes booting
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="allocated"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powering_up"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="not_responding"}', values: 1x40}
    alert_rule_test:
      - {alertname: JobwattNodeStuckPoweringUp, eval_time: 15m, exp_alerts: []}
      - alertname: JobwattNodeStuckPoweringUp
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A node takes too long to power up
              description: "n1 is still powering up."
              runbook_url: docs/alerts.md#jobwattnodestuckpoweringup
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattNodePoweredDown"}', value: 1}
          - {labels: '{alertname="JobwattNodeStuckPoweringUp"}', value: 1}

  - name: a node sleeps and wakes, and its pushed series live on for five minutes
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x60}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x60}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x60}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powering_down"}', values: 0x9 1x1 0x48}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 0x11 1x23 0x24}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powering_up"}', values: 0x35 1x3 0x20}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="not_responding"}', values: 0x35 1x3 0x20}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x15 stale _x26 1x17}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x10 600x4 stale _x26 2580+60x17}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="n1", domain="package", package="0"}', values: 0+6000x10 60000x4 stale _x26 0+6000x17}
      - {series: 'jobwatt_source_up{instance="n1", source="state"}', values: 1x9 0x5 stale _x26 0x1 1x15}
    alert_rule_test:
      - {alertname: JobwattNodePoweredDown, eval_time: 9m, exp_alerts: []}
      - alertname: JobwattNodePoweredDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, slurm_node: n1}
            exp_annotations:
              summary: A node is powered down
              description: "n1 is powered down, or on its way down or up."
              runbook_url: docs/alerts.md#jobwattnodepowereddown
      - {alertname: JobwattPoweredDownNodeDrawsPower, eval_time: 30m, exp_alerts: []}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[60m]))"
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="JobwattNodePoweredDown"}', value: 1}

  - name: a node crashes, and its pushed series live on for five minutes
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="allocated"}', values: 1x14 0x25}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="down"}', values: 0x14 1x25}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="not_responding"}', values: 0x11 1x28}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x15 stale}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x10 600x4 stale}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="n1", domain="package", package="0"}', values: 0+6000x10 60000x4 stale}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 4x15 stale}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattNodeDown"}', value: 1}

  - name: a node that Slurm thinks is off keeps sampling
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
    alert_rule_test:
      - alertname: JobwattPoweredDownNodeDrawsPower
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A powered-down node is running
              description: "Slurm thinks that n1 is off, yet its exporter takes samples."
              runbook_url: docs/alerts.md#jobwattpowereddownnodedrawspower

  - name: drained and on for hours
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x260}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x260}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x260}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="drain"}', values: 1x260}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="n1", reason="fan"}', values: 1x260}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="asleep", state="idle"}', values: 1x260}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="asleep", flag="drain"}', values: 1x260}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="asleep", flag="powered_down"}', values: 1x260}
    alert_rule_test:
      - {alertname: JobwattDrainedNodeWastingPower, eval_time: 3h, exp_alerts: []}
      - alertname: JobwattDrainedNodeWastingPower
        eval_time: 250m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: A drained node has been on for hours
              description: "n1 has been drained and switched on for hours. Reason: fan"
              runbook_url: docs/alerts.md#jobwattdrainednodewastingpower

  - name: Slurm's watts are impossible, far above ours or below them, or those of a BMC
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_power_watts{instance="ctl", slurm_node="alone"}', values: 180x40}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="ctl", slurm_node="alone"}', values: 27042x40}
      - {series: 'jobwatt_slurm_node_power_watts{instance="ctl", slurm_node="above"}', values: 180x40}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="ctl", slurm_node="above"}', values: 5400x40}
      - {series: 'jobwatt_node_info{instance="above", slurm_node="above", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="above"}', values: 0+60x40}
      - {series: 'jobwatt_node_power_watts{instance="above"}', values: 180x40}
      - {series: 'jobwatt_slurm_node_power_watts{instance="ctl", slurm_node="below"}', values: 40x40}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="ctl", slurm_node="below"}', values: 200x40}
      - {series: 'jobwatt_node_info{instance="below", slurm_node="below", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="below"}', values: 0+60x40}
      - {series: 'jobwatt_node_power_watts{instance="below"}', values: 300x40}
      - {series: 'jobwatt_slurm_node_power_watts{instance="ctl", slurm_node="bmc"}', values: 450x40}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="ctl", slurm_node="bmc"}', values: 520x40}
      - {series: 'jobwatt_node_info{instance="bmc", slurm_node="bmc", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="bmc"}', values: 0+60x40}
      - {series: 'jobwatt_node_power_watts{instance="bmc"}', values: 180x40}
    alert_rule_test:
      - {alertname: JobwattSlurmPowerImplausible, eval_time: 5m, exp_alerts: []}
      - alertname: JobwattSlurmPowerImplausible
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: alone}
            exp_annotations:
              summary: Slurm's watts for a node are implausible
              description: "Slurm shows 27042 W for alone, which is impossible or far from what jobwatt measures there."
              runbook_url: docs/alerts.md#jobwattslurmpowerimplausible
          - exp_labels: {severity: warning, slurm_node: above}
            exp_annotations:
              summary: Slurm's watts for a node are implausible
              description: "Slurm shows 5400 W for above, which is impossible or far from what jobwatt measures there."
              runbook_url: docs/alerts.md#jobwattslurmpowerimplausible
          - exp_labels: {severity: warning, slurm_node: below}
            exp_annotations:
              summary: Slurm's watts for a node are implausible
              description: "Slurm shows 40 W for below, which is impossible or far from what jobwatt measures there."
              runbook_url: docs/alerts.md#jobwattslurmpowerimplausible

  - name: a node that is up and does not report
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="missing", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="sound", state="idle"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="sound", slurm_node="sound", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="sound"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="login", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_excluded_info{instance="ctl", slurm_node="login"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="booted", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_boot_time_seconds{instance="ctl", slurm_node="booted"}', values: 1x40}
    alert_rule_test:
      - {alertname: JobwattExporterMissing, eval_time: 9m, exp_alerts: []}
      - alertname: JobwattExporterMissing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: missing}
            exp_annotations:
              summary: A node is up and does not report
              description: "Slurm says that missing is up, and no exporter reports for it."
              runbook_url: docs/alerts.md#jobwattexportermissing

  - name: jobs that the exporter does not find
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="blind", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="blind", slurm_node="blind", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="blind"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="sound", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="sound", slurm_node="sound", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="sound"}', values: 0+60x40}
      - {series: 'jobwatt_job_cpus{instance="sound", slurm_job_id="1"}', values: 4x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="idle", state="idle"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="idle", slurm_node="idle", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="idle"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: JobwattJobsNotFound, eval_time: 10m, exp_alerts: []}
      - alertname: JobwattJobsNotFound
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: blind, slurm_node: blind}
            exp_annotations:
              summary: An exporter does not find its node's jobs
              description: "Slurm has jobs on blind, and its exporter finds none."
              runbook_url: docs/alerts.md#jobwattjobsnotfound

  - name: while Slurm is unreachable its last answer is not held against nodes that go to sleep
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x4 0x35}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x4 240x35}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n2", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n2"}', values: 0+60x40}
      - {series: 'jobwatt_job_cpus{instance="n2", slurm_job_id="1"}', values: 4x6 stale}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x6 stale}
    alert_rule_test:
      - {alertname: JobwattSlurmUnreachable, eval_time: 8m, exp_alerts: []}
      - alertname: JobwattSlurmUnreachable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The cluster role cannot read Slurm
              description: "Polls of Slurm are failing, so node states are out of date. The cluster role's status page says why."
              runbook_url: docs/alerts.md#jobwattslurmunreachable
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattSlurmUnreachable"}', value: 1}

  - name: a dead cluster role raises one alert, for its own cluster
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl", cluster="a"}', values: 1x9 stale}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl", cluster="a"}', values: 0+60x9 stale}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle", cluster="a"}', values: 1x9 stale}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A", cluster="a"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1", cluster="a"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n2", state="idle", cluster="a"}', values: 1x9 stale}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2", cpu_model="A", cluster="a"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n2", cluster="a"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_up{instance="ctl", cluster="b"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl", cluster="b"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle", cluster="b"}', values: 1x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A", cluster="b"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1", cluster="b"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: JobwattClusterExporterMissing, eval_time: 12m, exp_alerts: []}
      - alertname: JobwattClusterExporterMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: a}
            exp_annotations:
              summary: The cluster role is gone
              description: "No cluster role reports for a, so node states and jobs' accounts are unknown."
              runbook_url: docs/alerts.md#jobwattclusterexportermissing
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattClusterExporterMissing"}', value: 1}

  - name: of two cluster roles the current one is believed, and raises each alert once
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_up{instance="spare"}', values: 1x4 0x35}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="spare"}', values: 0+60x4 240x35}
      - {series: 'jobwatt_node_info{instance="repaired", slurm_node="repaired", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="repaired"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="repaired", flag="drain"}', values: 1x2 0x37}
      - {series: 'jobwatt_slurm_node_flag{instance="spare", slurm_node="repaired", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="spare", slurm_node="repaired", reason="fan"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n2", state="down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="spare", slurm_node="n2", state="down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="n2", reason="new"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="spare", slurm_node="n2", reason="old"}', values: 1x40}
    alert_rule_test:
      - alertname: JobwattNodeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n2}
            exp_annotations:
              summary: A node is down
              description: "n2 is down. Reason: new"
              runbook_url: docs/alerts.md#jobwattnodedown
      - {alertname: JobwattNodeDrained, eval_time: 20m, exp_alerts: []}
      - {alertname: JobwattSlurmUnreachable, eval_time: 20m, exp_alerts: []}

  - name: equal node names in two clusters stay apart
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl", cluster="a"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl", cluster="a"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="down", cluster="a"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="n1", reason="fan", cluster="a"}', values: 1x40}
      - {series: 'jobwatt_slurm_up{instance="ctl", cluster="b"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl", cluster="b"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="down", cluster="b"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down", cluster="b"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="n1", reason="other", cluster="b"}', values: 1x40}
    alert_rule_test:
      - alertname: JobwattNodeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1, cluster: a}
            exp_annotations:
              summary: A node is down
              description: "n1 is down. Reason: fan"
              runbook_url: docs/alerts.md#jobwattnodedown
