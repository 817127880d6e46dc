# Tests of dashboard.rules.yml. Run `promtool test rules alerts/*.test.yml`.
rule_files: [dashboard.rules.yml]
evaluation_interval: 1m
tests:
  - name: power is compared on the nodes that have both figures, once for two cluster roles
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x10}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2"}', values: 1x10}
      - {series: 'jobwatt_node_power_watts{instance="n1"}', values: 180x10}
      - {series: 'jobwatt_node_power_watts{instance="n2"}', values: 100x10}
      - {series: 'jobwatt_slurm_node_power_watts{instance="a", slurm_node="n1"}', values: 200x10}
      - {series: 'jobwatt_slurm_node_power_watts{instance="b", slurm_node="n1"}', values: 200x10}
      - {series: 'jobwatt_slurm_node_power_watts{instance="a", slurm_node="n3"}', values: 300x10}
      - {series: 'jobwatt_slurm_node_power_average_watts{instance="a", slurm_node="n1"}', values: 27042x10}
    promql_expr_test:
      - expr: '{__name__=~"cluster:jobwatt_compared.*"}'
        eval_time: 8m
        exp_samples:
          - {labels: 'cluster:jobwatt_compared_power_watts:sum', value: 180}
          - {labels: 'cluster:jobwatt_compared_slurm_power_watts:sum', value: 200}
          - {labels: 'cluster:jobwatt_compared_slurm_average_watts:sum', value: 27042}

  - name: only a job that keeps under a quarter of its CPUs busy has unused ones
    interval: 1m
    input_series:
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 8x10}
      - {series: 'jobwatt_job_cpus{instance="n2", slurm_job_id="1"}', values: 8x10}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="2"}', values: 4x10}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="1"}', values: 0+60x10}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="2"}', values: 0+120x10}
    promql_expr_test:
      - expr: round(slurm_job_id:jobwatt_unused_cpus:top50)
        eval_time: 8m
        exp_samples:
          - {labels: '{slurm_job_id="1"}', value: 15}

  - name: a job whose GPUs are busy, or may be, is spared
    interval: 1m
    input_series:
      - {series: 'jobwatt_job_cpus{slurm_job_id="busy"}', values: 8x10}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="busy"}', values: 0+60x10}
      - {series: 'jobwatt_job_gpu_energy_joules_total{slurm_job_id="busy"}', values: 0+6000x10}
      - {series: 'jobwatt_job_cpus{slurm_job_id="idle"}', values: 8x10}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="idle"}', values: 0+60x10}
      - {series: 'jobwatt_job_gpu_energy_joules_total{slurm_job_id="idle"}', values: 0+6000x10}
      - {series: 'jobwatt_job_cpus{slurm_job_id="unknown"}', values: 8x10}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="unknown"}', values: 0+60x10}
      - {series: 'jobwatt_job_gpu_energy_joules_total{slurm_job_id="unknown"}', values: 0+6000x10}
      - {series: 'jobwatt_job_cpus{slurm_job_id="hidden"}', values: 8x10}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="hidden"}', values: 0+60x10}
      - {series: 'jobwatt_job_unmeasured_seconds_total{slurm_job_id="hidden", meter="gpu"}', values: 0+60x10}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{slurm_job_id="busy"}', values: 0+50x10}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{slurm_job_id="idle"}', values: 0+1x10}
    promql_expr_test:
      - expr: round(slurm_job_id:jobwatt_unused_cpus:top50)
        eval_time: 8m
        exp_samples:
          - {labels: '{slurm_job_id="idle"}', value: 7}

  - name: failing sources are counted
    interval: 1m
    input_series:
      - {series: 'jobwatt_source_up{instance="n1", source="rapl"}', values: 0x10}
      - {series: 'jobwatt_source_up{instance="n2", source="rapl"}', values: 1x10}
    promql_expr_test:
      - expr: source:jobwatt_failing_nodes:sum
        eval_time: 8m
        exp_samples:
          - {labels: 'source:jobwatt_failing_nodes:sum{source="rapl"}', value: 1}
