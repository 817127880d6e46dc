# Tests of the rules on GPUs and whole-node meters. Run `promtool test rules alerts/*.test.yml`.
rule_files: [state.rules.yml, power.rules.yml, node.rules.yml, slurm.rules.yml]
evaluation_interval: 1m
group_eval_order:
  [jobwatt-state, jobwatt-power, jobwatt-values, jobwatt-job-values, jobwatt-exporters,
   jobwatt-power-saving, jobwatt-node-states, jobwatt-slurm-against-nodes, jobwatt-slurm-against-jobs,
   jobwatt-cluster-role]
tests:
  - name: a GPU far above its cap, or above any GPU, and one just above its cap
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x60}
      - {series: 'jobwatt_gpu_power_watts{instance="n1", gpu="hot"}', values: 600x60}
      - {series: 'jobwatt_gpu_power_watts{instance="n1", gpu="uncapped"}', values: 3000x60}
      - {series: 'jobwatt_gpu_power_watts{instance="n1", gpu="boost"}', values: 420x60}
      - {series: 'jobwatt_gpu_power_limit_watts{instance="n1", gpu="hot"}', values: 400x60}
      - {series: 'jobwatt_gpu_power_limit_watts{instance="n1", gpu="boost"}', values: 400x60}
    alert_rule_test:
      - {alertname: JobwattGpuPowerImplausible, eval_time: 4m, exp_alerts: []}
      - alertname: JobwattGpuPowerImplausible
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, gpu: hot}
            exp_annotations:
              summary: A GPU reads more power than it can draw
              description: "hot of n1 reads 600 W."
              runbook_url: docs/alerts.md#jobwattgpupowerimplausible
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, gpu: uncapped}
            exp_annotations:
              summary: A GPU reads more power than it can draw
              description: "uncapped of n1 reads 3000 W."
              runbook_url: docs/alerts.md#jobwattgpupowerimplausible

  - name: a whole-node meter that is too high, under its parts or stuck, and sound ones
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="high", slurm_node="high", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="high"}', values: 0+60x60}
      - {series: 'jobwatt_node_power_watts{instance="high"}', values: 300x60}
      - {series: 'jobwatt_platform_power_watts{instance="high", meter="ipmi"}', values: 30000x60}
      - {series: 'jobwatt_node_info{instance="low", slurm_node="low", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="low"}', values: 0+60x60}
      - {series: 'jobwatt_node_power_watts{instance="low"}', values: 300x60}
      - {series: 'jobwatt_platform_power_watts{instance="low", meter="acpi"}', values: 500x60}
      - {series: 'jobwatt_node_info{instance="stuck", slurm_node="stuck", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="stuck"}', values: 0+60x60}
      - {series: 'jobwatt_node_power_watts{instance="stuck"}', values: '200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3'}
      - {series: 'jobwatt_platform_power_watts{instance="stuck", meter="acpi"}', values: 500x60}
      - {series: 'jobwatt_node_info{instance="idle", slurm_node="idle", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="idle"}', values: 0+60x60}
      - {series: 'jobwatt_node_power_watts{instance="idle"}', values: 100x60}
      - {series: 'jobwatt_platform_power_watts{instance="idle", meter="acpi"}', values: 180x60}
      - {series: 'jobwatt_node_info{instance="moving", slurm_node="moving", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="moving"}', values: 0+60x60}
      - {series: 'jobwatt_node_power_watts{instance="moving"}', values: '200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3 200x3 400x3'}
      - {series: 'jobwatt_platform_power_watts{instance="moving", meter="cray"}', values: 500+1x60}
      - {series: 'jobwatt_node_info{instance="part", slurm_node="part", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="part"}', values: 0+60x60}
      - {series: 'jobwatt_node_power_watts{instance="part"}', values: 300x60}
      - {series: 'jobwatt_platform_power_watts{instance="part", meter="grace_cpu"}', values: 50x60}
      - {series: 'jobwatt_gpu_power_watts{instance="low", gpu="0"}', values: 700x60}
    alert_rule_test:
      - {alertname: JobwattPlatformPowerImplausible, eval_time: 8m, exp_alerts: []}
      - alertname: JobwattPlatformPowerImplausible
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: high, slurm_node: high, meter: ipmi}
            exp_annotations:
              summary: A whole-node meter does not fit what is inside the node
              description: "The ipmi meter of high reads 30000 W."
              runbook_url: docs/alerts.md#jobwattplatformpowerimplausible
          - exp_labels: {severity: warning, instance: low, slurm_node: low, meter: acpi}
            exp_annotations:
              summary: A whole-node meter does not fit what is inside the node
              description: "The acpi meter of low reads 500 W."
              runbook_url: docs/alerts.md#jobwattplatformpowerimplausible
          - exp_labels: {severity: warning, instance: stuck, slurm_node: stuck, meter: acpi}
            exp_annotations:
              summary: A whole-node meter does not fit what is inside the node
              description: "The acpi meter of stuck reads 500 W."
              runbook_url: docs/alerts.md#jobwattplatformpowerimplausible

  - name: jobs get more than their GPUs drew
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="twice", slurm_node="twice", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="twice"}', values: 0+60x60}
      - {series: 'jobwatt_gpu_energy_joules_total{instance="twice", gpu="0"}', values: 0+6000x60}
      - {series: 'jobwatt_job_gpu_energy_joules_total{instance="twice", slurm_job_id="1"}', values: 0+12000x60}
      - {series: 'jobwatt_node_info{instance="sound", slurm_node="sound", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="sound"}', values: 0+60x60}
      - {series: 'jobwatt_gpu_energy_joules_total{instance="sound", gpu="0"}', values: 0+6000x60}
      - {series: 'jobwatt_job_gpu_energy_joules_total{instance="sound", slurm_job_id="1"}', values: 0+6000x60}
    alert_rule_test:
      - alertname: JobwattEnergyNotConserved
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, instance: twice, slurm_node: twice}
            exp_annotations:
              summary: Jobs or steps get more energy than was measured
              description: "On twice, jobs or steps get 2.0 times the energy that there is to share."
              runbook_url: docs/alerts.md#jobwattenergynotconserved

  - name: Slurm may read a BMC that sees GPUs, and their power goes by account
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x60}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x60}
      - {series: 'jobwatt_node_power_watts{instance="n1"}', values: 400x60}
      - {series: 'jobwatt_gpu_power_watts{instance="n1", gpu="0"}', values: 700x60}
      - {series: 'jobwatt_slurm_up', values: 1x60}
      - {series: 'jobwatt_slurm_node_power_watts{slurm_node="n1"}', values: 6500x60}
      - {series: 'jobwatt_job_gpu_power_watts{instance="n1", slurm_job_id="1"}', values: 600x60}
      - {series: 'jobwatt_job_gpu_power_watts{instance="n1", slurm_job_id="2"}', values: 100x60}
      - {series: 'jobwatt_slurm_job_info{slurm_job_id="1", slurm_account="phys"}', values: 1x60}
    alert_rule_test:
      - {alertname: JobwattSlurmPowerImplausible, eval_time: 30m, exp_alerts: []}
    promql_expr_test:
      - expr: slurm_account:jobwatt_job_gpu_power_watts:sum + 0
        eval_time: 5m
        exp_samples:
          - {labels: '{slurm_account="phys"}', value: 600}
          - {labels: '{slurm_account="(unknown)"}', value: 100}
