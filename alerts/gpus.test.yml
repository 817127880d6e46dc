# Tests of gpus.rules.yml. Run `promtool test rules alerts/*.test.yml`.
rule_files: [state.rules.yml, gpus.rules.yml]
evaluation_interval: 1m
group_eval_order: [jobwatt-state, jobwatt-gpus]
tests:
  - name: with the prolog, jobs use one of four GPUs, never touch theirs, or stop using it
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="1"}', values: 4x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="1"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="1"}', values: 0+57x60}
      - {series: 'jobwatt_slurm_job_info{instance="ctl", slurm_job_id="1", slurm_user="user1"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="1"}', values: 4x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="1"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="2"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="2"}', values: 1x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="2"}', values: 0x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="2"}', values: 0+0x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="3"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="3"}', values: 2x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="3"}', values: 2x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="3"}', values: 9000+1x60}
      # None of these: one works in processes that the node cannot see, one uses its GPUs lightly, one pauses for
      # 20 minutes, and one has an uneven share on this node.
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="9"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="9"}', values: 1x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="9"}', values: 0x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="9"}', values: 0+24x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="4"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="4"}', values: 4x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="4"}', values: 4x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="4"}', values: 0+20x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="5"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="5"}', values: 1x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="5"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="5"}', values: 0+60x15 900x19 960+60x24}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="6"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="6"}', values: 1x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="6"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="6"}', values: 0+60x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="6"}', values: 4x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="6"}', values: 2x60}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n2"}', values: 0+60x60}
      - {series: 'jobwatt_job_cpus{instance="n2", slurm_job_id="6"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n2", slurm_job_id="6"}', values: 3x60}
      - {series: 'jobwatt_job_gpus_used{instance="n2", slurm_job_id="6"}', values: 2x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n2", slurm_job_id="6"}', values: 0+120x60}
    alert_rule_test:
      - {alertname: JobwattGpuIdle, eval_time: 29m, exp_alerts: []}
      - alertname: JobwattGpuIdle
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_job_id: "1", slurm_node: n1}
            exp_annotations:
              summary: A job leaves a GPU idle
              description: "Job 1 of user1 uses only 1 of the GPUs that it holds on n1."
              runbook_url: docs/alerts.md#jobwattgpuidle
          - exp_labels: {severity: warning, slurm_job_id: "2", slurm_node: n1}
            exp_annotations:
              summary: A job leaves a GPU idle
              description: "Job 2 uses none of the GPUs that it holds on n1."
              runbook_url: docs/alerts.md#jobwattgpuidle
          - exp_labels: {severity: warning, slurm_job_id: "3", slurm_node: n1}
            exp_annotations:
              summary: A job leaves a GPU idle
              description: "Job 3 uses none of the GPUs that it holds on n1."
              runbook_url: docs/alerts.md#jobwattgpuidle
          - exp_labels: {severity: warning, slurm_job_id: "6", slurm_node: n2}
            exp_annotations:
              summary: A job leaves a GPU idle
              description: "Job 6 uses only 2 of the GPUs that it holds on n2."
              runbook_url: docs/alerts.md#jobwattgpuidle

  - name: without the prolog, the cluster role says what jobs hold
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x60}
      - {series: 'jobwatt_source_up{instance="n1", source="nvml"}', values: 1x60}
      - {series: 'jobwatt_node_gpu_energy_joules_total{instance="n1", consumer="unallocated"}', values: 0+3600x60}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n2"}', values: 0+60x60}
      - {series: 'jobwatt_source_up{instance="n2", source="nvml"}', values: 1x60}
      - {series: 'jobwatt_node_gpu_energy_joules_total{instance="n2", consumer="unallocated"}', values: 0+3600x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="1"}', values: 4x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="1"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="1"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="1"}', values: 0+57x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="2"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="2"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="2"}', values: 8x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="3"}', values: 2x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="3"}', values: 2x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="3"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="3"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="3"}', values: 0+57x60}
      - {series: 'jobwatt_job_cpus{instance="n2", slurm_job_id="3"}', values: 8x60}
      # None of these: one has no GPUs, one uses an uneven share, and one has a third node that does not report.
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="4"}', values: 8x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="5"}', values: 4x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="5"}', values: 2x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="5"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="5"}', values: 3x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="5"}', values: 0+170x60}
      - {series: 'jobwatt_job_cpus{instance="n2", slurm_job_id="5"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_used{instance="n2", slurm_job_id="5"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n2", slurm_job_id="5"}', values: 0+57x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="6"}', values: 4x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="6"}', values: 3x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="6"}', values: 8x60}
      - {series: 'jobwatt_job_cpus{instance="n2", slurm_job_id="6"}', values: 8x60}
    alert_rule_test:
      - {alertname: JobwattGpuIdle, eval_time: 29m, exp_alerts: []}
      - alertname: JobwattGpuIdle
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, slurm_job_id: "1", slurm_node: n1}
            exp_annotations:
              summary: A job leaves a GPU idle
              description: "Job 1 uses only 1 of the GPUs that it holds on n1."
              runbook_url: docs/alerts.md#jobwattgpuidle
          - exp_labels: {severity: warning, slurm_job_id: "2", slurm_node: n1}
            exp_annotations:
              summary: A job leaves a GPU idle
              description: "Job 2 uses none of the GPUs that it holds on n1."
              runbook_url: docs/alerts.md#jobwattgpuidle
          - exp_labels: {severity: warning, slurm_job_id: "3", slurm_node: n2}
            exp_annotations:
              summary: A job leaves a GPU idle
              description: "Job 3 uses none of the GPUs that it holds on n2."
              runbook_url: docs/alerts.md#jobwattgpuidle

  - name: what is unknown, suspended or ended is not idle
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x60}
      - {series: 'jobwatt_source_up{instance="n1", source="nvml"}', values: 1x60}
      - {series: 'jobwatt_node_gpu_energy_joules_total{instance="n1", consumer="unallocated"}', values: 0+3600x60}
      # The driver gives no busy time.
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="1"}', values: 4x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="1"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="1"}', values: 4x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="1"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="2"}', values: 4x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="2"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="2"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="2"}', values: 1x60}
      - {series: 'jobwatt_node_info{instance="intel", slurm_node="intel"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="intel"}', values: 0+60x60}
      - {series: 'jobwatt_source_up{instance="intel", source="intel_gpu"}', values: 1x60}
      - {series: 'jobwatt_node_gpu_energy_joules_total{instance="intel", consumer="unallocated"}', values: 0+3600x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="3"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="3"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="intel", slurm_job_id="3"}', values: 8x60}
      # One job is suspended or has ended, and so is one without GPU series.
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="4"}', values: 8x19 0+0x40}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="4"}', values: 4x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="4"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="4"}', values: 0+57x19 1083x40}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="5"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="5"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="5"}', values: 8x19 0+0x40}
      # The job's GPUs are busy with processes that the node does not see.
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="6"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="n1", slurm_job_id="6"}', values: 2x60}
      - {series: 'jobwatt_job_gpus_used{instance="n1", slurm_job_id="6"}', values: 0x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="n1", slurm_job_id="6"}', values: 0+115x60}
      # The node cannot tell who uses its GPUs.
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="7"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="7"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="7"}', values: 8x60}
      - {series: 'jobwatt_job_unmeasured_seconds_total{instance="n1", slurm_job_id="7", meter="gpu"}', values: 0+60x60}
      # The node's GPUs are all in use, although the job has no GPU series.
      - {series: 'jobwatt_node_info{instance="full", slurm_node="full"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="full"}', values: 0+60x60}
      - {series: 'jobwatt_source_up{instance="full", source="nvml"}', values: 1x60}
      - {series: 'jobwatt_node_gpu_energy_joules_total{instance="full", consumer="unallocated"}', values: 500x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="8"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="8"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="full", slurm_job_id="8"}', values: 8x60}
      # The driver fails, a GPU gives no readings, the exporter stalls, or the node has no driver.
      - {series: 'jobwatt_node_info{instance="down", slurm_node="down"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="down"}', values: 0+60x60}
      - {series: 'jobwatt_source_up{instance="down", source="nvml"}', values: 0x60}
      - {series: 'jobwatt_node_gpu_energy_joules_total{instance="down", consumer="unallocated"}', values: 0+3600x60}
      - {series: 'jobwatt_job_cpus{instance="down", slurm_job_id="9"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="down", slurm_job_id="9"}', values: 1x60}
      - {series: 'jobwatt_job_gpus_used{instance="down", slurm_job_id="9"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="down", slurm_job_id="9"}', values: 600x60}
      - {series: 'jobwatt_node_info{instance="lost", slurm_node="lost"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="lost"}', values: 0+60x60}
      - {series: 'jobwatt_gpu_unmeasured_seconds_total{instance="lost", gpu="0"}', values: 0+60x60}
      - {series: 'jobwatt_job_cpus{instance="lost", slurm_job_id="10"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="lost", slurm_job_id="10"}', values: 1x60}
      - {series: 'jobwatt_job_gpus_used{instance="lost", slurm_job_id="10"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="lost", slurm_job_id="10"}', values: 600x60}
      - {series: 'jobwatt_node_info{instance="stalled", slurm_node="stalled"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="stalled"}', values: 300x60}
      - {series: 'jobwatt_job_cpus{instance="stalled", slurm_job_id="11"}', values: 8x60}
      - {series: 'jobwatt_job_gpus_held{instance="stalled", slurm_job_id="11"}', values: 1x60}
      - {series: 'jobwatt_job_gpus_used{instance="stalled", slurm_job_id="11"}', values: 1x60}
      - {series: 'jobwatt_job_gpu_busy_seconds_total{instance="stalled", slurm_job_id="11"}', values: 600x60}
      - {series: 'jobwatt_node_info{instance="bare", slurm_node="bare"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="bare"}', values: 0+60x60}
      - {series: 'jobwatt_slurm_job_gpus{instance="ctl", slurm_job_id="12"}', values: 1x60}
      - {series: 'jobwatt_slurm_job_nodes{instance="ctl", slurm_job_id="12"}', values: 1x60}
      - {series: 'jobwatt_job_cpus{instance="bare", slurm_job_id="12"}', values: 8x60}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing', alertname='JobwattGpuIdle'}[60m]))"
        eval_time: 60m
        exp_samples: []
