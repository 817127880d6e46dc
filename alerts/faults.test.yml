# Figures that Slurm has got wrong, each with its own numbers. Each raises its alert and no other.
rule_files: [state.rules.yml, power.rules.yml, node.rules.yml, slurm.rules.yml]
evaluation_interval: 1m
group_eval_order:
  [jobwatt-state, jobwatt-power, jobwatt-values, jobwatt-job-values, jobwatt-exporters,
   jobwatt-power-saving, jobwatt-node-states, jobwatt-slurm-against-nodes, jobwatt-slurm-against-jobs,
   jobwatt-cluster-role]
tests:
  - name: CurrentWatts=180 AveWatts=27042
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_power_watts{instance="ctl", slurm_node="n1"}', values: 180x40}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="ctl", slurm_node="n1"}', values: 27042x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_node_power_watts{instance="n1"}', values: 180.3x40}
    alert_rule_test:
      - alertname: JobwattSlurmPowerImplausible
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_node: n1}
            exp_annotations:
              summary: Slurm's watts for a node are implausible
              description: "Slurm shows 27042 W for n1, which is impossible or far from what jobwatt measures there."
              runbook_url: docs/alerts.md#jobwattslurmpowerimplausible
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattSlurmPowerImplausible"}', value: 1}

  - name: 3,844, 3,863, 7,600 and 11,907 J for four steps of a minute at 64 W
    # At longer intervals, the ratio would depend on whether a range includes its start, which it does only before
    # Prometheus 3.
    interval: 30s
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x80}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+30x80}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x80}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+30x80}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="n1", domain="package", package="0"}', values: 0+1925x80}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="1"}', values: _x10 0 1922 3844 5775.5 7707 11507 15307 21260.5 27214x11 stale}
      - {series: 'jobwatt_step_energy_joules_total{instance="n1", slurm_job_id="1", slurm_step_id="0"}', values: _x10 0 1922 3844x11 stale}
      - {series: 'jobwatt_step_energy_joules_total{instance="n1", slurm_job_id="1", slurm_step_id="1"}', values: _x12 0 1931.5 3863x11 stale}
      - {series: 'jobwatt_step_energy_joules_total{instance="n1", slurm_job_id="1", slurm_step_id="2"}', values: _x14 0 3800 7600x11 stale}
      - {series: 'jobwatt_step_energy_joules_total{instance="n1", slurm_job_id="1", slurm_step_id="3"}', values: _x16 0 5953.5 11907x11 stale}
    alert_rule_test:
      - alertname: JobwattEnergyNotConserved
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, slurm_node: n1}
            exp_annotations:
              summary: Jobs or steps get more energy than was measured
              description: "On n1, jobs or steps get 1.2 times the energy that there is to share."
              runbook_url: docs/alerts.md#jobwattenergynotconserved
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattEnergyNotConserved"}', value: 1}

  - name: 1-16:59:47 of CPU time for 2 CPUs in 00:26:34
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="1", cpu_mode="user"}', values: 0+5555.3x26}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 2x26}
    alert_rule_test:
      - alertname: JobwattCpuTimeImplausible
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, slurm_node: n1}
            exp_annotations:
              summary: A job uses more CPU time than its CPUs can supply
              description: "A job on n1 uses 46.3 times the CPU time that its CPUs can supply."
              runbook_url: docs/alerts.md#jobwattcputimeimplausible
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattCpuTimeImplausible"}', value: 1}

  - name: AveCPUFreq=296K for a step of 72 s, which then lingers
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="n1"}', values: 2.5e9x40}
      - {series: 'jobwatt_step_cpu_frequency_average_hertz{instance="n1", slurm_job_id="1", slurm_step_id="0"}', values: _x5 296e3x5 stale}
    alert_rule_test:
      - alertname: JobwattFrequencyImplausible
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, slurm_node: n1}
            exp_annotations:
              summary: An effective clock rate is impossible
              description: "n1 shows a clock rate of 296kHz."
              runbook_url: docs/alerts.md#jobwattfrequencyimplausible
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattFrequencyImplausible"}', value: 1}

  - name: State=ALLOCATED+DRAIN+POWER
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="idle"}', values: 1x9 0x30}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="allocated"}', values: 0x9 1x30}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="drain"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 1x40}
      - {series: 'jobwatt_slurm_node_reason_info{instance="ctl", slurm_node="n1", reason="testing power saving"}', values: 1x40}
    alert_rule_test:
      - {alertname: JobwattDrainedNodeAllocated, eval_time: 9m, exp_alerts: []}
      - alertname: JobwattDrainedNodeAllocated
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, slurm_node: n1}
            exp_annotations:
              summary: A drained node was given a job
              description: "n1 is drained, yet it was given a job. Reason: testing power saving"
              runbook_url: docs/alerts.md#jobwattdrainednodeallocated
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing', severity!='info'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattDrainedNodeAllocated"}', value: 1}
