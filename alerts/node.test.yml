# Tests of node.rules.yml. Run `promtool test rules alerts/*.test.yml`.
rule_files: [state.rules.yml, power.rules.yml, node.rules.yml, slurm.rules.yml]
evaluation_interval: 1m
group_eval_order:
  [jobwatt-state, jobwatt-power, jobwatt-values, jobwatt-job-values, jobwatt-exporters,
   jobwatt-power-saving, jobwatt-node-states, jobwatt-slurm-against-nodes, jobwatt-slurm-against-jobs,
   jobwatt-cluster-role]
tests:
  - name: power far above the rating, or above any part
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="hot", slurm_node="hot", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="hot"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_power_watts{instance="hot", domain="package", package="0"}', values: 400x40}
      - {series: 'jobwatt_rapl_tdp_watts{instance="hot", domain="package", package="0"}', values: 150x40}
      - {series: 'jobwatt_rapl_power_limit_watts{instance="hot", domain="package", package="0"}', values: 4095x40}
      - {series: 'jobwatt_node_info{instance="unrated", slurm_node="unrated", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="unrated"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_power_watts{instance="unrated", domain="package", package="0"}', values: 900x40}
      - {series: 'jobwatt_node_info{instance="average", slurm_node="average", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="average"}', values: 0+60x40}
      - {series: 'jobwatt_node_power_average_watts{instance="average"}', values: 27042x40}
      - {series: 'jobwatt_node_power_watts{instance="average"}', values: 180x40}
    alert_rule_test:
      - {alertname: JobwattPowerImplausible, eval_time: 4m, exp_alerts: []}
      - alertname: JobwattPowerImplausible
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: hot, slurm_node: hot, domain: package, package: "0"}
            exp_annotations:
              summary: A meter reads more power than the part can draw
              description: "The package meter of socket 0 of hot reads 400 W."
              runbook_url: docs/alerts.md#jobwattpowerimplausible
          - exp_labels: {severity: warning, instance: unrated, slurm_node: unrated, domain: package, package: "0"}
            exp_annotations:
              summary: A meter reads more power than the part can draw
              description: "The package meter of socket 0 of unrated reads 900 W."
              runbook_url: docs/alerts.md#jobwattpowerimplausible
          - exp_labels: {severity: warning, instance: average, slurm_node: average}
            exp_annotations:
              summary: A meter reads more power than the part can draw
              description: "average reads 27042 W."
              runbook_url: docs/alerts.md#jobwattpowerimplausible

  - name: boost, a lifted cap, a spike and a large unrated part are possible
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="boost", slurm_node="boost", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="boost"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_power_watts{instance="boost", domain="package", package="0"}', values: 180x40}
      - {series: 'jobwatt_rapl_tdp_watts{instance="boost", domain="package", package="0"}', values: 150x40}
      - {series: 'jobwatt_node_info{instance="lifted", slurm_node="lifted", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="lifted"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_power_watts{instance="lifted", domain="package", package="0"}', values: 290x40}
      - {series: 'jobwatt_rapl_tdp_watts{instance="lifted", domain="package", package="0"}', values: 150x40}
      - {series: 'jobwatt_rapl_power_limit_watts{instance="lifted", domain="package", package="0"}', values: 300x40}
      - {series: 'jobwatt_node_info{instance="spike", slurm_node="spike", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="spike"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_power_watts{instance="spike", domain="package", package="0"}', values: 100x5 400x2 100x30}
      - {series: 'jobwatt_rapl_tdp_watts{instance="spike", domain="package", package="0"}', values: 150x40}
      - {series: 'jobwatt_node_info{instance="unrated", slurm_node="unrated", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="unrated"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_power_watts{instance="unrated", domain="package", package="0"}', values: 500x40}
    alert_rule_test:
      - {alertname: JobwattPowerImplausible, eval_time: 10m, exp_alerts: []}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattClusterExporterMissing"}', value: 1}

  - name: readings that keep being rejected, and one after a suspend
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="often", slurm_node="often", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="often"}', values: 0+60x40}
      - {series: 'jobwatt_implausible_readings_total{instance="often", check="power"}', values: 0+1x40}
      - {series: 'jobwatt_node_info{instance="once", slurm_node="once", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="once"}', values: 0+60x40}
      - {series: 'jobwatt_implausible_readings_total{instance="once", check="gap"}', values: 0x3 1x36}
    alert_rule_test:
      - {alertname: JobwattReadingsRejected, eval_time: 10m, exp_alerts: []}
      - alertname: JobwattReadingsRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: often, slurm_node: often, check: power}
            exp_annotations:
              summary: Impossible readings keep being left out
              description: "often keeps leaving out readings that fail the power check."
              runbook_url: docs/alerts.md#jobwattreadingsrejected

  - name: a counter that stands still
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="stuck", slurm_node="stuck", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="stuck"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="stuck", domain="package", package="0"}', values: 0+6000x5 30000x34}
      - {series: 'jobwatt_node_info{instance="sound", slurm_node="sound", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="sound"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="sound", domain="package", package="0"}', values: 0+6000x40}
    alert_rule_test:
      - {alertname: JobwattEnergyCounterStuck, eval_time: 10m, exp_alerts: []}
      - alertname: JobwattEnergyCounterStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck, slurm_node: stuck, domain: package, package: "0"}
            exp_annotations:
              summary: An energy counter stands still
              description: "The counter of socket 0 of stuck stands still, so its energy is unknown."
              runbook_url: docs/alerts.md#jobwattenergycounterstuck

  - name: jobs that come and go within the meter
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="n1", domain="package", package="0"}', values: 900000+12000x40}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="1"}', values: 0+12000x7 84000x4 stale}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="2"}', values: _x8 12000+12000x1 24000x4 stale}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="3"}', values: _x10 12000+12000x30}
      - {series: 'jobwatt_step_energy_joules_total{instance="n1", slurm_job_id="3", slurm_step_id="0"}', values: _x10 12000+12000x30}
    alert_rule_test:
      - {alertname: JobwattEnergyNotConserved, eval_time: 12m, exp_alerts: []}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattClusterExporterMissing"}', value: 1}

  - name: steps that add up to more than their job
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_job_energy_joules_total{instance="n1", slurm_job_id="1"}', values: 0+1000x40}
      - {series: 'jobwatt_step_energy_joules_total{instance="n1", slurm_job_id="1", slurm_step_id="0"}', values: 0+1000x40}
      - {series: 'jobwatt_step_energy_joules_total{instance="n1", slurm_job_id="1", slurm_step_id="batch"}', values: 0+1000x40}
    alert_rule_test:
      - alertname: JobwattEnergyNotConserved
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, slurm_node: n1}
            exp_annotations:
              summary: Jobs or steps get more energy than was measured
              description: "On n1, jobs or steps get 2.0 times the energy that there is to share."
              runbook_url: docs/alerts.md#jobwattenergynotconserved

  - name: a job that keeps its CPUs busy and ends
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="1"}', values: 0+240x10 2400x4 stale}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 4x9 0x5 stale}
    alert_rule_test:
      - {alertname: JobwattCpuTimeImplausible, eval_time: 14m, exp_alerts: []}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[30m]))"
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobwattClusterExporterMissing"}', value: 1}

  - name: a busy job whose counter catches up after a stall
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x10 600x4 960+60x24}
      - {series: 'jobwatt_job_cpu_seconds_total{instance="n1", slurm_job_id="1"}', values: 0+240x10 2400x4 3840+240x24}
      - {series: 'jobwatt_job_cpus{instance="n1", slurm_job_id="1"}', values: 4x40}
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattClusterExporterMissing"}', value: 1}

  - name: a clock that is a thousand times too high, and a throttled one that is possible
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="high", slurm_node="high", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="high"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="high"}', values: 2.5e12x40}
      - {series: 'jobwatt_node_info{instance="low", slurm_node="low", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="low"}', values: 0+60x40}
      - {series: 'jobwatt_job_cpu_frequency_hertz{instance="low", slurm_job_id="1"}', values: 400e6x40}
    alert_rule_test:
      - {alertname: JobwattFrequencyImplausible, eval_time: 1m, exp_alerts: []}
      - alertname: JobwattFrequencyImplausible
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: high, slurm_node: high}
            exp_annotations:
              summary: An effective clock rate is impossible
              description: "high shows a clock rate of 2.5THz."
              runbook_url: docs/alerts.md#jobwattfrequencyimplausible

  - name: a busy node under its minimum, or far under its peers
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="under", slurm_node="under", cpu_model="B"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="under"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="under"}', values: 400e6x40}
      - {series: 'jobwatt_node_cpu_busy_seconds_total{instance="under"}', values: 0+3600x40}
      - {series: 'jobwatt_node_cpus{instance="under"}', values: 64x40}
      - {series: 'jobwatt_node_cpu_frequency_min_hertz{instance="under"}', values: 800e6x40}
      - {series: 'jobwatt_node_info{instance="slow", slurm_node="slow", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="slow"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="slow"}', values: 1.2e9x40}
      - {series: 'jobwatt_node_cpu_busy_seconds_total{instance="slow"}', values: 0+3600x40}
      - {series: 'jobwatt_node_cpus{instance="slow"}', values: 64x40}
      - {series: 'jobwatt_node_cpu_frequency_min_hertz{instance="slow"}', values: 800e6x40}
      - {series: 'jobwatt_node_info{instance="peer1", slurm_node="peer1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="peer1"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="peer1"}', values: 2.5e9x40}
      - {series: 'jobwatt_node_cpu_busy_seconds_total{instance="peer1"}', values: 0+3600x40}
      - {series: 'jobwatt_node_cpus{instance="peer1"}', values: 64x40}
      - {series: 'jobwatt_node_info{instance="peer2", slurm_node="peer2", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="peer2"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="peer2"}', values: 2.6e9x40}
      - {series: 'jobwatt_node_cpu_busy_seconds_total{instance="peer2"}', values: 0+3600x40}
      - {series: 'jobwatt_node_cpus{instance="peer2"}', values: 64x40}
      # Neither of these: one is idle, and the other has no peers.
      - {series: 'jobwatt_node_info{instance="idle", slurm_node="idle", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="idle"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="idle"}', values: 400e6x40}
      - {series: 'jobwatt_node_cpu_busy_seconds_total{instance="idle"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpus{instance="idle"}', values: 64x40}
      - {series: 'jobwatt_node_cpu_frequency_min_hertz{instance="idle"}', values: 800e6x40}
      - {series: 'jobwatt_node_info{instance="alone", slurm_node="alone", cpu_model="C"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="alone"}', values: 0+60x40}
      - {series: 'jobwatt_node_cpu_frequency_hertz{instance="alone"}', values: 1.2e9x40}
      - {series: 'jobwatt_node_cpu_busy_seconds_total{instance="alone"}', values: 0+3600x40}
      - {series: 'jobwatt_node_cpus{instance="alone"}', values: 64x40}
    alert_rule_test:
      - {alertname: JobwattCpuThrottled, eval_time: 10m, exp_alerts: []}
      - alertname: JobwattCpuThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: under, slurm_node: under, cpu_model: "B"}
            exp_annotations:
              summary: A busy node runs far too slowly
              description: "under is busy, and runs at only 400MHz."
              runbook_url: docs/alerts.md#jobwattcputhrottled
          - exp_labels: {severity: warning, instance: slow, slurm_node: slow, cpu_model: "A"}
            exp_annotations:
              summary: A busy node runs far too slowly
              description: "slow is busy, and runs at only 1.2GHz."
              runbook_url: docs/alerts.md#jobwattcputhrottled

  - name: a source that fails, and one that recovers
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_source_up{instance="n1", source="rapl"}', values: 0x40}
      - {series: 'jobwatt_source_up{instance="n1", source="cgroup"}', values: 0x5 1x34}
    alert_rule_test:
      - {alertname: JobwattSourceFailing, eval_time: 5m, exp_alerts: []}
      - alertname: JobwattSourceFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1, source: rapl}
            exp_annotations:
              summary: A source of figures is failing
              description: "The rapl source fails on n1. Its status page has the cause and the remedy."
              runbook_url: docs/alerts.md#jobwattsourcefailing

  - name: a stalled sampler raises one alert, and a wrong clock none
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="stalled", slurm_node="stalled"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="stalled"}', values: 0+60x5 300x34}
      - {series: 'jobwatt_rapl_energy_joules_total{instance="stalled", domain="package", package="0"}', values: 0+6000x5 30000x34}
      - {series: 'jobwatt_node_info{instance="skewed", slurm_node="skewed"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="skewed"}', values: -9000+60x40}
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: JobwattSamplingStalled, eval_time: 10m, exp_alerts: []}
      - alertname: JobwattSamplingStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stalled, slurm_node: stalled}
            exp_annotations:
              summary: An exporter answers but takes no samples
              description: "The exporter on stalled keeps serving an old sample."
              runbook_url: docs/alerts.md#jobwattsamplingstalled
    promql_expr_test:
      - expr: "group by (alertname) (max_over_time(ALERTS{alertstate='firing'}[40m]))"
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobwattSamplingStalled"}', value: 1}

  - name: pushes that fail, from a node or the cluster role, and one that failed once
    interval: 1m
    input_series:
      - {series: 'jobwatt_node_info{instance="n1", slurm_node="n1", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n1"}', values: 0+60x40}
      - {series: 'jobwatt_otlp_exports_total{instance="n1", result="failure"}', values: 0+4x40}
      - {series: 'jobwatt_otlp_exports_total{instance="n1", result="success"}', values: 9x40}
      - {series: 'jobwatt_slurm_up{instance="ctl"}', values: 1x40}
      - {series: 'jobwatt_slurm_last_poll_time_seconds{instance="ctl"}', values: 0+60x40}
      - {series: 'jobwatt_otlp_exports_total{instance="ctl", result="failure"}', values: 0+2x40}
      - {series: 'jobwatt_otlp_exports_total{instance="ctl", result="success"}', values: 0+2x40}
      - {series: 'jobwatt_node_info{instance="n2", slurm_node="n2", cpu_model="A"}', values: 1x40}
      - {series: 'jobwatt_last_sample_time_seconds{instance="n2"}', values: 0+60x40}
      - {series: 'jobwatt_otlp_exports_total{instance="n2", result="failure"}', values: 0x3 1x36}
      - {series: 'jobwatt_otlp_exports_total{instance="n2", result="success"}', values: 0+4x40}
    alert_rule_test:
      - {alertname: JobwattOtlpFailing, eval_time: 5m, exp_alerts: []}
      - alertname: JobwattOtlpFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, slurm_node: n1}
            exp_annotations:
              summary: Pushes over OTLP are failing
              description: "100% of the pushes from n1 fail."
              runbook_url: docs/alerts.md#jobwattotlpfailing
          - exp_labels: {severity: warning, instance: ctl}
            exp_annotations:
              summary: Pushes over OTLP are failing
              description: "50% of the pushes from ctl fail."
              runbook_url: docs/alerts.md#jobwattotlpfailing
