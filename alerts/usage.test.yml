# Tests of usage.rules.yml. Run `promtool test rules alerts/*.test.yml`.
rule_files: [usage.rules.yml]
# promtool takes this in place of the group's interval.
evaluation_interval: 4m
tests:
  - name: each joule counts once, also of a job that ended before its first scrape or whose scrapes failed or whose node rebooted
    interval: 1m
    input_series:
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="1"}', values: _x4 200x4 stale}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="1", domain="package"}', values: _x4 700x4 stale}
      - {series: 'jobwatt_job_gpu_energy_joules_total{instance="n1", slurm_job_id="1"}', values: _x4 300x4 stale}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="1", slurm_user="short"}', values: _x4 1x4 stale}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="2"}', values: 0x3 stale _x10 0x20}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="2", domain="package"}', values: 0+100x3 stale _x10 1500+100x5 2000x14}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="2", slurm_user="gap"}', values: 1x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="3"}', values: 0x40}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="3", domain="package"}', values: 0+10x5 50x34}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="4"}', values: 0x5 stale _x4 650x20}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="4"}', values: 0+100x5 stale _x4 20+100x3 320x16}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="4", slurm_user="rebooted"}', values: 1x3 stale 1x35}
    promql_expr_test:
      - expr: sum by (slurm_user) (sum_over_time(association:jobwatt_job_energy_joules:increase4m[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{slurm_user="short"}', value: 1000}
          - {labels: '{slurm_user="rebooted"}', value: 820}
          - {labels: '{slurm_user="gap"}', value: 2000}
          - {labels: '{slurm_user="(unknown)"}', value: 50}

  - name: a job without a cpuset holds the CPUs that Slurm gave it
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_cpus{instance="n1"}', values: 64x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="1"}', values: 0x40}
      - {series: 'jobwatt_job_allocated_cpu_seconds_total{instance="n1", slurm_job_id="1"}', values: 0+3840x10 38400x29}
      - {series: 'jobwatt_job_estimated_seconds_total{instance="n1", slurm_job_id="1", reason="unconfined"}', values: 0+60x10 600x29}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="1", cpu_mode="user"}', values: 0+60x10 600x29}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="1", slurm_user="unconfined"}', values: 1x40}
      - {series: 'jobwatt_slurm_job_cpus{slurm_job_id="1"}', values: 4x40}
      - {series: 'jobwatt_slurm_job_nodes{slurm_job_id="1"}', values: 2x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="2"}', values: 0x40}
      - {series: 'jobwatt_job_allocated_cpu_seconds_total{instance="n1", slurm_job_id="2"}', values: 0+480x10 4800x29}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="2", cpu_mode="user"}', values: 0+60x10 600x29}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="2", slurm_user="confined"}', values: 1x40}
    promql_expr_test:
      - expr: sum by (slurm_user) (sum_over_time(association:jobwatt_job_held_cpu_seconds:increase4m[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{slurm_user="unconfined"}', value: 1200}
          - {labels: '{slurm_user="confined"}', value: 4800}

  - name: a GPU counts as held with or without the prolog, but only where its busy time is known
    interval: 1m
    input_series:
      - {series: 'jobwatt_gpu_power_watts{instance="n1", gpu="0"}', values: 60x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="1"}', values: 0x40}
      - {series: 'jobwatt_job_elapsed_seconds_total{instance="n1", slurm_job_id="1"}', values: 0+60x10 600x29}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="1", slurm_user="prolog"}', values: 1x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="2"}', values: 0x40}
      - {series: 'jobwatt_job_elapsed_seconds_total{instance="n1", slurm_job_id="2"}', values: 0+60x10 600x29}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="2", slurm_user="untouched"}', values: 1x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="3"}', values: 0x40}
      - {series: 'jobwatt_job_elapsed_seconds_total{instance="n1", slurm_job_id="3"}', values: 0+60x10 600x29}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="3", slurm_user="unknown"}', values: 1x40}
      - {series: 'jobwatt_job_start_time_seconds{instance="n1", slurm_job_id="4"}', values: 0x40}
      - {series: 'jobwatt_job_elapsed_seconds_total{instance="n1", slurm_job_id="4"}', values: 0+60x10 600x29}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="4", slurm_user="none"}', values: 1x40}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="1"}', values: 2x40}
      - {series: 'jobwatt_job_gpu_energy_joules_total{instance="n1", slurm_job_id="1"}', values: 0+9x40}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="1"}', values: 0x40}
      - {series: 'jobwatt_slurm_job_gpus{slurm_job_id="2"}', values: 1x40}
      - {series: 'jobwatt_slurm_job_nodes{slurm_job_id="2"}', values: 1x40}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="3"}', values: 2x40}
      - {series: 'jobwatt_job_gpu_energy_joules_total{instance="n1", slurm_job_id="3"}', values: 0+9x40}
    promql_expr_test:
      - expr: sum by (slurm_user) (sum_over_time(association:jobwatt_job_held_gpu_seconds:increase4m[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{slurm_user="prolog"}', value: 1200}
          - {labels: '{slurm_user="untouched"}', value: 600}
