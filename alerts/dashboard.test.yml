# Tests of dashboard.rules.yml. Run `promtool test rules alerts/*.test.yml`.
rule_files: [dashboard.rules.yml]
evaluation_interval: 1m
tests:
  - name: power, with GPUs, is compared on the nodes that have both figures, once for two cluster roles
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x10}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2"}', values: 1x10}
      - {series: 'jobwatt_node_power_watts{instance="n1"}', values: 120x10}
      - {series: 'jobwatt_gpu_power_watts{instance="n1", gpu="0"}', values: 60x10}
      # This node's RAPL fails, so its GPU alone must not be compared.
      - {series: 'jobwatt_node_info{instance="n3", slurm_node="n3"}', values: 1x10}
      - {series: 'jobwatt_gpu_power_watts{instance="n3", gpu="0"}', values: 60x10}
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
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="1"}', values: 0x10}
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="2"}', values: 0x10}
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
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="busy"}', values: 0x10}
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="idle"}', values: 0x10}
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="unknown"}', values: 0x10}
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="hidden"}', values: 0x10}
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

  - name: a busy job is not accused when it is new, was suspended, was requeued or has no cpuset
    interval: 15s
    input_series:
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="new"}', values: _x29 433x3}
      - {series: 'jobwatt_job_cpus{slurm_job_id="new"}', values: _x29 128x3}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="new"}', values: _x29 250+1880x3}
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="suspended"}', values: 0x32}
      - {series: 'jobwatt_job_cpus{slurm_job_id="suspended"}', values: 0x29 8x2}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="suspended"}', values: 0x29 120+120x2}
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="requeued"}', values: _x29 0x3}
      - {series: 'jobwatt_job_run_start_time_seconds{slurm_job_id="requeued"}', values: _x29 433x3}
      - {series: 'jobwatt_job_cpus{slurm_job_id="requeued"}', values: _x29 8x3}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="requeued"}', values: _x29 900+120x3}
      - {series: 'jobwatt_job_start_time_seconds{slurm_job_id="unconfined"}', values: 0x32}
      - {series: 'jobwatt_job_cpus{slurm_job_id="unconfined"}', values: 64x32}
      - {series: 'jobwatt_slurm_job_cpus{slurm_job_id="unconfined"}', values: 2x32}
      - {series: 'jobwatt_job_estimated_seconds_total{slurm_job_id="unconfined", reason="unconfined"}', values: 0+15x32}
      - {series: 'jobwatt_job_cpu_seconds_total{slurm_job_id="unconfined"}', values: 0+30x32}
    promql_expr_test:
      - expr: slurm_job_id:jobwatt_unused_cpus:top50
        eval_time: 8m
        exp_samples: []

  - name: each node has one condition
    interval: 1m
    input_series:
      - {series: 'slurm_node:jobwatt_state:info{slurm_node="n1", state="down"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_flag:info{slurm_node="n1", flag="drain"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_state:info{slurm_node="n2", state="idle"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_flag:info{slurm_node="n2", flag="drain"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_flag:info{slurm_node="n2", flag="powered_down"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_drained:info{slurm_node="n2"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_state:info{slurm_node="n3", state="mixed"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_flag:info{slurm_node="n3", flag="drain"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_state:info{slurm_node="n4", state="allocated"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_flag:info{slurm_node="n4", flag="powering_up"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_flag:info{slurm_node="n4", flag="not_responding"}', values: 1x5}
      - {series: 'slurm_node:jobwatt_state:info{slurm_node="n5", state="mixed"}', values: 1x5}
    promql_expr_test:
      - expr: slurm_node:jobwatt_condition:info
        eval_time: 4m
        exp_samples:
          - {labels: 'slurm_node:jobwatt_condition:info{slurm_node="n1", condition="down"}', value: 1}
          - {labels: 'slurm_node:jobwatt_condition:info{slurm_node="n2", condition="drained, asleep"}', value: 1}
          - {labels: 'slurm_node:jobwatt_condition:info{slurm_node="n3", condition="draining"}', value: 1}
          - {labels: 'slurm_node:jobwatt_condition:info{slurm_node="n4", condition="asleep"}', value: 1}
          - {labels: 'slurm_node:jobwatt_condition:info{slurm_node="n5", condition="mixed"}', value: 1}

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
