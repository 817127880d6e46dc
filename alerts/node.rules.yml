# Alerts on the figures from each node's exporter. They need state.rules.yml, but not `jobwatt cluster`.
# Each number that a site may want to change is marked "threshold".
groups:
  - name: jobwatt-values
    interval: 2m
    rules:
      # Firmware may raise a part's power cap above its rated power, so a reading within the cap is accepted.
      # A cap far above the rated power is only a placeholder, and is ignored.
      - alert: JobwattPowerImplausible
        expr: |
          max by (cluster, job, instance, domain, package) (
            jobwatt_rapl_power_watts > jobwatt_rapl_tdp_watts
              * 1.3  # threshold: times the rated power
            unless (
              jobwatt_rapl_power_watts <= jobwatt_rapl_power_limit_watts
                * 1.05  # threshold: times the power cap
              and jobwatt_rapl_power_limit_watts <= jobwatt_rapl_tdp_watts
                * 2.5  # threshold: the highest cap that is believed, in multiples of the rated power
            )
            or (
              jobwatt_rapl_power_watts{domain="package"} > 750  # threshold: watts of a processor without a rated power
              or jobwatt_rapl_power_watts{domain="dram"} > 250  # threshold: watts of memory without a rated power
            ) unless jobwatt_rapl_tdp_watts
            or (
              max by (cluster, job, instance) ({__name__=~"jobwatt_node_power_watts|jobwatt_node_power_average_watts"})
                > 10000  # threshold: watts of all of a node's processors and memory
            )
          )
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A meter reads more power than the part can draw
          description: >-
            {{ with $labels.domain }}The {{ . }} meter of socket {{ $labels.package }} of {{ end }}{{ $labels.slurm_node }}
            reads {{ printf "%.0f" $value }} W.
          runbook_url: docs/alerts.md#jobwattpowerimplausible

      - alert: JobwattGpuPowerImplausible
        expr: |
          (
            jobwatt_gpu_power_watts > jobwatt_gpu_power_limit_watts
              * 1.3  # threshold: times the GPU's power cap
            or jobwatt_gpu_power_watts > 2500  # threshold: more watts than any GPU draws
          )
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A GPU reads more power than it can draw
          description: >-
            {{ $labels.gpu }} of {{ $labels.slurm_node }} reads {{ printf "%.0f" $value }} W.
          runbook_url: docs/alerts.md#jobwattgpupowerimplausible

      # The last condition finds firmware that has failed, which goes on giving its last value.
      # Meters other than these four are not checked, because they cover only a part of the node.
      - alert: JobwattPlatformPowerImplausible
        expr: |
          (
            jobwatt_platform_power_watts{meter=~"cray|acpi|ipmi|redfish"} > 20000  # threshold: more watts than any node draws
            or
            jobwatt_platform_power_watts{meter=~"cray|acpi|ipmi|redfish"}
              < on (cluster, job, instance) group_left () instance:jobwatt_measured_power_watts:sum
              * 0.8  # threshold: times the power of the node's processors, memory and GPUs
            or
            jobwatt_platform_power_watts{meter=~"cray|acpi|ipmi|redfish"}
              and stddev_over_time(jobwatt_platform_power_watts[30m]) < 0.1
              and on (cluster, job, instance) stddev_over_time(instance:jobwatt_measured_power_watts:sum[30m])
                > 40  # threshold: watts by which those parts' power varies while the meter stands still
          )
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A whole-node meter does not fit what is inside the node
          description: >-
            The {{ $labels.meter }} meter of {{ $labels.slurm_node }} reads {{ printf "%.0f" $value }} W.
          runbook_url: docs/alerts.md#jobwattplatformpowerimplausible

      - alert: JobwattReadingsRejected
        expr: |
          (increase(jobwatt_implausible_readings_total[5m]) > 0)
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Impossible readings keep being left out
          description: >-
            {{ $labels.slurm_node }} keeps leaving out readings that fail the {{ $labels.check }} check.
          runbook_url: docs/alerts.md#jobwattreadingsrejected

      - alert: JobwattEnergyCounterStuck
        expr: |
          (stddev_over_time(jobwatt_rapl_energy_joules_total{domain="package"}[5m]) < 1)
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An energy counter stands still
          description: >-
            The counter of socket {{ $labels.package }} of {{ $labels.slurm_node }} stands still,
            so its energy is unknown.
          runbook_url: docs/alerts.md#jobwattenergycounterstuck

      - record: instance:jobwatt_busy_frequency_hertz:avg5m
        expr: |
          max by (cluster, job, instance) (
            avg_over_time(jobwatt_node_cpu_frequency_hertz[5m]) >= 50e6
            and rate(jobwatt_node_cpu_busy_seconds_total[5m]) / jobwatt_node_cpus
              > 0.4  # threshold: the share of its CPUs that a busy node uses; under half, for one thread on each core
          )
          * on (cluster, job, instance) group_left (cpu_model)
            topk by (cluster, job, instance) (1, jobwatt_node_info == 1)
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info

      - alert: JobwattCpuThrottled
        expr: |
          instance:jobwatt_busy_frequency_hertz:avg5m
            < on (cluster, job, instance) group_left () jobwatt_node_cpu_frequency_min_hertz
            * 0.95  # threshold: times the lowest clock rate that the hardware offers
          or
          instance:jobwatt_busy_frequency_hertz:avg5m
            < on (cluster, cpu_model) group_left () (
              quantile by (cluster, cpu_model) (0.5, instance:jobwatt_busy_frequency_hertz:avg5m)
              and count by (cluster, cpu_model) (instance:jobwatt_busy_frequency_hertz:avg5m)
                >= 3  # threshold: the fewest nodes to compare
            ) * 0.6  # threshold: times the median of busy nodes with the same processor
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A busy node runs far too slowly
          description: >-
            {{ $labels.slurm_node }} is busy, and runs at only {{ humanize $value }}Hz.
          runbook_url: docs/alerts.md#jobwattcputhrottled

  # Reading a metric with a job id costs Prometheus time for every job of the last hours, ended or not. So these
  # rules read as few such metrics as they can, and run only every 2 minutes. That is still twice in the
  # 5 minutes for which an ended job stays in the metrics.
  - name: jobwatt-job-values
    interval: 2m
    rules:
      # This compares energy, not power, because a new job's power is a mean over less time than the node's.
      # VictoriaMetrics may count all of a new series' first value as an increase. That is right for a job that
      # has just started. So the rule skips what has older energy in its first value: a node that was not
      # reporting 5 minutes ago, and a requeued job that has come back to the node since then.
      - alert: JobwattEnergyNotConserved
        expr: |
          max by (cluster, job, instance) (
            sum by (cluster, job, instance) (
              increase(jobwatt_job_energy_joules_total{domain!="dram"}[5m])
                unless on (cluster, job, instance, slurm_job_id) (
                  jobwatt_job_run_start_time_seconds unless jobwatt_job_run_start_time_seconds offset 5m
                )
            ) / (sum by (cluster, job, instance) (
              increase(jobwatt_rapl_energy_joules_total{domain!="dram"}[5m])
            ) > 1)
              > 1.2  # threshold: times the processors' energy, with room for increase()'s extrapolation
            or
            sum by (cluster, job, instance, slurm_job_id) (jobwatt_step_energy_joules_total{domain!="dram"})
              / (sum by (cluster, job, instance, slurm_job_id) (
                jobwatt_job_energy_joules_total{domain!="dram"}
              ) > 0)
              > 1.01  # threshold: the energy of a job's steps, divided by the job's
            or
            sum by (cluster, job, instance) (
              increase(jobwatt_job_gpu_energy_joules_total[5m])
                unless on (cluster, job, instance, slurm_job_id) (
                  jobwatt_job_run_start_time_seconds unless jobwatt_job_run_start_time_seconds offset 5m
                )
            ) / (sum by (cluster, job, instance) (increase(jobwatt_gpu_energy_joules_total[5m])) > 1)
              > 1.2  # threshold: times the GPUs' energy
          )
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
          and on (cluster, job, instance) jobwatt_last_sample_time_seconds offset 5m
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Jobs or steps get more energy than was measured
          description: >-
            On {{ $labels.slurm_node }}, jobs or steps get {{ printf "%.1f" $value }} times the energy
            that there is to share.
          runbook_url: docs/alerts.md#jobwattenergynotconserved

      # An exporter that was stalled in the last 6 minutes is skipped, because its counters catch up in one jump.
      # VictoriaMetrics takes a young job's rate from few samples, so it can be too high. The rate of the allocated
      # CPU time is then too high by the same factor, and is used instead of the CPUs. label_join() only keeps
      # `or` from dropping it.
      - alert: JobwattCpuTimeImplausible
        expr: |
          max by (cluster, job, instance) (
            sum by (cluster, job, instance, slurm_job_id) (rate(jobwatt_job_cpu_seconds_total[5m]))
              / (max by (cluster, job, instance, slurm_job_id) (
                max_over_time(jobwatt_job_cpus[6m]) > 0
                or label_join(rate(jobwatt_job_allocated_cpu_seconds_total[5m]), "allocated", "", "instance")
              ) > 0.5)
              > 1.2  # threshold: CPU seconds a second, for each CPU in the job's cpuset
          )
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
          unless on (cluster, job, instance) max_over_time(instance:jobwatt_stalled:info[6m])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A job uses more CPU time than its CPUs can supply
          description: >-
            A job on {{ $labels.slurm_node }} uses {{ printf "%.1f" $value }} times the CPU time that
            its CPUs can supply.
          runbook_url: docs/alerts.md#jobwattcputimeimplausible

      - alert: JobwattFrequencyImplausible
        expr: |
          (
            min by (cluster, job, instance) (
              {__name__=~"jobwatt_node_cpu_frequency_hertz|jobwatt_job_cpu_frequency_hertz|jobwatt_step_cpu_frequency_average_hertz"}
            ) < 50e6  # threshold: fewer hertz than any throttled processor has
            or
            max by (cluster, job, instance) (
              {__name__=~"jobwatt_node_cpu_frequency_hertz|jobwatt_job_cpu_frequency_hertz"}
            ) > 7e9  # threshold: more hertz than any processor reaches
          )
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: An effective clock rate is impossible
          description: >-
            {{ $labels.slurm_node }} shows a clock rate of {{ humanize $value }}Hz.
          runbook_url: docs/alerts.md#jobwattfrequencyimplausible

  - name: jobwatt-exporters
    interval: 1m
    rules:
      - alert: JobwattSourceFailing
        expr: |
          (jobwatt_source_up == 0)
          * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A source of figures is failing
          description: >-
            The {{ $labels.source }} source fails on {{ $labels.slurm_node }}. Its status page has the
            cause and the remedy.
          runbook_url: docs/alerts.md#jobwattsourcefailing

      # A dead node that pushed over OTLP looks stalled too, but the collector drops its series before this fires.
      - alert: JobwattSamplingStalled
        expr: |
          instance:jobwatt_node_on:info and on (cluster, job, instance) instance:jobwatt_stalled:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An exporter answers but takes no samples
          description: >-
            The exporter on {{ $labels.slurm_node }} keeps serving an old sample.
          runbook_url: docs/alerts.md#jobwattsamplingstalled

      - alert: JobwattOtlpFailing
        expr: |
          (
            sum by (cluster, job, instance) (increase(jobwatt_otlp_exports_total{result="failure"}[5m]))
              / sum by (cluster, job, instance) (increase(jobwatt_otlp_exports_total[5m]))
              > 0.25  # threshold: the share of pushes that fail
          )
          * on (cluster, job, instance) group_left (slurm_node) (
            instance:jobwatt_node_sampling:info
            or on (cluster, job, instance) group by (cluster, job, instance) (jobwatt_slurm_up)
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pushes over OTLP are failing
          description: >-
            {{ humanizePercentage $value }} of the pushes from {{ or $labels.slurm_node $labels.instance }} fail.
          runbook_url: docs/alerts.md#jobwattotlpfailing
