# Tests of the rules under Slurm's PrivateData. Run `promtool test rules alerts/*.test.yml`.
rule_files: [state.rules.yml, power.rules.yml, node.rules.yml, slurm.rules.yml, losses.rules.yml]
evaluation_interval: 1m
group_eval_order:
  [jobwatt-state, jobwatt-power, jobwatt-values, jobwatt-job-values, jobwatt-exporters,
   jobwatt-power-saving, jobwatt-node-states, jobwatt-slurm-against-nodes, jobwatt-slurm-against-jobs,
   jobwatt-cluster-role, jobwatt-losses]
tests:
  - name: one cluster role is no operator, one missed the jobs for a moment, and one does not ask for them
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_up{instance="blink"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="blink"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_up{instance="unasked"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="unasked"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="unasked", slurm_node="n1", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_sees_no_jobs{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_sees_no_jobs{instance="blink"}', values: 0x5 1x2 0x30}
      - {series: 'jobwatt_slurm_sees_no_jobs{instance="unasked"}', values: 0x40}
    alert_rule_test:
      - {alertname: JobwattSlurmJobsHidden, eval_time: 4m, exp_alerts: []}
      - alertname: JobwattSlurmJobsHidden
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: ctl}
            exp_annotations:
              summary: The cluster role sees allocated nodes and no jobs
              description: >-
                Slurm shows the cluster role at ctl allocated nodes and no jobs, so jobs' owners are being lost. Under
                PrivateData=jobs, its user must be an operator: sacctmgr add user jobwatt-cluster account=ACCOUNT
                adminlevel=operator
              runbook_url: docs/alerts.md#jobwattslurmjobshidden

  - name: withheld jobs are not taken for missing ones, nor a late step for a job that began after the drain
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_node_info{instance="open", slurm_node="open"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="open"}', values: 0+60x40}
      - {series: 'jobwatt_withheld_info{instance="ctl", data="jobs"}', values: 1x40}
      - {series: 'jobwatt_withheld_info{instance="n1", data="jobs"}', values: 1x40}
      - {series: 'jobwatt_slurm_sees_no_jobs{instance="ctl"}', values: 0x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="allocated"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="open", state="mixed"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="open", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="ctl", slurm_node="open"}', values: 0x40}
      - {series: 'jobwatt_job_cpus{instance="open", slurm_job_id="7"}', values: _x10 4x30}
      - {series: 'jobwatt_job_start_time_seconds{instance="open", slurm_job_id="7"}', values: _x10 600x30}
    alert_rule_test:
      - {alertname: JobwattJobsNotFound, eval_time: 30m, exp_alerts: []}
      - {alertname: JobwattSlurmJobsHidden, eval_time: 30m, exp_alerts: []}
      - {alertname: JobwattDrainedNodeAllocated, eval_time: 30m, exp_alerts: []}

  - name: a cluster role that withholds the nodes does not outdate the other, and raises no other alert
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_up{instance="closed"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="closed"}', values: 9+60x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_withheld_info{instance="closed", data="nodes"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x40}
    promql_expr_test:
      - expr: slurm_node:jobwatt_state:info
        eval_time: 30m
        exp_samples:
          - {labels: 'slurm_node:jobwatt_state:info{slurm_node="n1", state="idle"}', value: 1}
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattDataWithheld"}', value: 1}
