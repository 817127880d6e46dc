# Cases in which VictoriaMetrics or vmalert differs from Prometheus. state.rules.yml lists the differences.
rule_files: [state.rules.yml, node.rules.yml, slurm.rules.yml]
evaluation_interval: 1m
group_eval_order:
  [jobwatt-state, jobwatt-values, jobwatt-job-values, jobwatt-exporters,
   jobwatt-power-saving, jobwatt-node-states, jobwatt-slurm-against-nodes, jobwatt-slurm-against-jobs,
   jobwatt-cluster-role]
tests:
  - name: values that stand still come back with other last digits
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x30}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x30}
      - {series: 'jobwatt_node_info{instance="stalled", slurm_node="stalled"}', values: 1x30}
      - {series: 'jobwatt_last_sample_time_seconds{instance="stalled"}', values: 1700000000+0.01x30}
      - {series: 'jobwatt_node_info{instance="stuck", slurm_node="stuck"}', values: 1x30}
      - {series: 'jobwatt_last_sample_time_seconds{instance="stuck"}', values: 0+60x30}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="stuck", domain="package", package="0"}', values: 6390+0.000001x30}
      - {series: 'jobwatt_job_energy_joules_total{instance="stuck", slurm_job_id="1"}', values: 5000+0.00001x30}
      - {series: 'jobwatt_node_info{instance="off", slurm_node="off"}', values: 1x30}
      - {series: 'jobwatt_last_sample_time_seconds{instance="off"}', values: 1700000000+0.01x30}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="off", flag="powered_down"}', values: 1x30}
    promql_expr_test:
      - expr: "group by (alertname, slurm_node) (max_over_time(ALERTS{alertstate='firing'}[29m]))"
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="JobwattSamplingStalled", slurm_node="stalled"}', value: 1}
          - {labels: '{alertname="JobwattEnergyCounterStuck", slurm_node="stuck"}', value: 1}
          - {labels: '{alertname="JobwattNodePoweredDown", slurm_node="off"}', value: 1}

  - name: the first values of series have energy from before the store saw them
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x30}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x30}
      # The job is 8 minutes old when the store starts.
      - {series: 'jobwatt_node_info{instance="first", slurm_node="first"}', values: 1x30}
      - {series: 'jobwatt_last_sample_time_seconds{instance="first"}', values: 0+60x30}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="first", domain="package", package="0"}', values: 900000+6000x30}
      - {series: 'jobwatt_job_energy_joules_total{instance="first", slurm_job_id="1"}', values: 48000+6000x30}
      # The same holds for a node that is scraped late.
      - {series: 'jobwatt_node_info{instance="late", slurm_node="late"}', values: _x10 1x20}
      - {series: 'jobwatt_last_sample_time_seconds{instance="late"}', values: _x10 600+60x20}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="late", domain="package", package="0"}', values: _x10 900000+6000x20}
      - {series: 'jobwatt_job_energy_joules_total{instance="late", slurm_job_id="2"}', values: _x10 48000+6000x20}
      # A requeued job comes back with the energy of its first run.
      - {series: 'jobwatt_node_info{instance="again", slurm_node="again"}', values: 1x30}
      - {series: 'jobwatt_last_sample_time_seconds{instance="again"}', values: 0+60x30}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="again", domain="package", package="0"}', values: 900000+6000x30}
      - {series: 'jobwatt_job_energy_joules_total{instance="again", slurm_job_id="3"}', values: _x15 48000+6000x15}
      - {series: 'jobwatt_gpu_energy_joules_total{instance="again", gpu="0"}', values: 900000+6000x30}
      - {series: 'jobwatt_job_gpu_energy_joules_total{instance="again", slurm_job_id="3"}', values: _x15 48000+6000x15}
      - {series: 'jobwatt_job_run_start_time_seconds{instance="again", slurm_job_id="3"}', values: _x15 880x15}
    promql_expr_test:
      - expr: "group by (alertname, slurm_node) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples: []

  - name: young jobs are scraped just before one sample and just after another
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x30}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x30}
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x30}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x30}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="1"}', values: _x10 0 75+60x10}
      - {series: 'jobwatt_job_allocated_cpu_seconds_total{instance="n1", slurm_job_id="1"}', values: _x10 0 75+60x10}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: _x10 1x11}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="2"}', values: _x11 0 75+60x10}
      - {series: 'jobwatt_job_allocated_cpu_seconds_total{instance="n1", slurm_job_id="2"}', values: _x11 0 75+60x10}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="2"}', values: _x11 1x11}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="3"}', values: _x12 0 75+60x10}
      - {series: 'jobwatt_job_allocated_cpu_seconds_total{instance="n1", slurm_job_id="3"}', values: _x12 0 75+60x10}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="3"}', values: _x12 1x11}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="4"}', values: _x13 0 75+60x10}
      - {series: 'jobwatt_job_allocated_cpu_seconds_total{instance="n1", slurm_job_id="4"}', values: _x13 0 75+60x10}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="4"}', values: _x13 1x11}
    promql_expr_test:
      - expr: "group by (alertname, slurm_node) (max_over_time(ALERTS{alertstate='firing'}[20m]))"
        eval_time: 20m
        exp_samples: []

  - name: a drained node wakes soon after the cluster role has moved to another host
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x14 stale}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x14 stale}
      - {series: 'jobwatt_slurm_up{instance="new"}', values: _x15 1x15}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="new"}', values: _x15 900+60x15}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="drain"}', values: 1x14 stale}
      - {series: 'jobwatt_slurm_node_flag{instance="ctl", slurm_node="n1", flag="powered_down"}', values: 1x14 stale}
      - {series: 'jobwatt_slurm_node_flag{instance="new", slurm_node="n1", flag="drain"}', values: _x15 1x15}
      - {series: 'jobwatt_slurm_node_flag{instance="new", slurm_node="n1", flag="powered_down"}', values: _x15 1x2 0+0x12}
      - {series: 'jobwatt_slurm_node_drain_start_time_seconds{instance="new", slurm_node="n1"}', values: _x15 100x15}
    promql_expr_test:
      - expr: "group by (alertname) (ALERTS{alertstate='firing', alertname='JobwattDrainedNodePoweredUp'})"
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="JobwattDrainedNodePoweredUp"}', value: 1}

  - name: the cluster role that polled last dies, and the other takes over without a gap
    interval: 1m
    input_series:
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x9 stale}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 30+60x9 stale}
      - {series: 'jobwatt_slurm_up{instance="spare"}', values: 1x30}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="spare"}', values: 0+60x30}
      - {series: 'jobwatt_slurm_node_state{instance="ctl", slurm_node="n1", state="down"}', values: 1x9 stale}
      - {series: 'jobwatt_slurm_node_state{instance="spare", slurm_node="n1", state="down"}', values: 1x30}
    promql_expr_test:
      - expr: "group by (alertname) (ALERTS{alertstate='firing'})"
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="JobwattNodeDown"}', value: 1}
