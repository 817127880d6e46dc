# Recording rules for panels of the Cluster dashboard whose queries would take seconds on a large cluster.
# They need state.rules.yml.
groups:
  - name: jobwatt-dashboard-nodes
    interval: 1m
    rules:
      - record: source:jobwatt_failing_nodes:sum
        expr: sum by (cluster, source) (1 - jobwatt_source_up)

      - record: cluster:jobwatt_silent_nodes:count
        expr: |
          count by (cluster) (
            slurm_node:jobwatt_state:info{state=~"idle|mixed|allocated"}
              unless on (cluster, slurm_node) max_over_time(jobwatt_node_info{slurm_power!="off"}[3m]) == 1
              unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info
              unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="not_responding"}
              unless on (cluster, slurm_node) jobwatt_slurm_node_excluded_info == 1
          )
          or 0 * count by (cluster) (slurm_node:jobwatt_state:info)

      - record: cluster:jobwatt_unmeasured:ratio5m
        expr: |
          avg by (cluster) (
            rate(jobwatt_rapl_unmeasured_seconds_total[5m]) or rate(jobwatt_gpu_unmeasured_seconds_total[5m])
          )

      - record: check:jobwatt_implausible_readings:rate5m
        expr: sum by (cluster, check) (rate(jobwatt_implausible_readings_total[5m]))

      # One word for each node: the one with the highest number. With `or on` or bottomk, VictoriaMetrics 1.79
      # would prefer a word that has ceased to hold.
      - record: slurm_node:jobwatt_condition:info
        expr: |
          group by (cluster, slurm_node, condition) (topk by (cluster, slurm_node) (1,
            label_replace(7 * slurm_node:jobwatt_state:info{state="down"}, "condition", "down", "", "")
            or label_replace(
              6 * slurm_node:jobwatt_drained:info
                and on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag=~"powered_down|powering_down|powering_up"},
              "condition", "drained, asleep", "", "")
            or label_replace(5 * slurm_node:jobwatt_drained:info, "condition", "drained", "", "")
            or label_replace(4 * slurm_node:jobwatt_flag:info{flag=~"drain|fail"}, "condition", "draining", "", "")
            or label_replace(
              3 * slurm_node:jobwatt_flag:info{flag=~"powered_down|powering_down|powering_up"}, "condition", "asleep", "", "")
            or label_replace(2 * slurm_node:jobwatt_flag:info{flag="not_responding"}, "condition", "not responding", "", "")
            or label_replace(1 * slurm_node:jobwatt_state:info, "condition", "$1", "state", "(.*)")
          ))

      - record: condition:jobwatt_nodes:count
        expr: count by (cluster, condition) (slurm_node:jobwatt_condition:info)

      - record: use:jobwatt_cpus:sum
        expr: sum by (cluster) (jobwatt_node_cpus)
        labels:
          use: "on"

      # Jobs without a cpuset each hold all of a node's CPUs, so the sum is limited to those.
      - record: use:jobwatt_cpus:sum
        expr: |
          sum by (cluster) (
            min by (cluster, job, instance) (
              label_replace(jobwatt_node_cpus, "limit", "node", "", "")
              or sum by (cluster, job, instance) (jobwatt_job_cpus or 0 * jobwatt_node_cpus)
            )
          )
          unless on (cluster) (jobwatt_withheld_info{data="jobs"} and on (cluster, job, instance) jobwatt_node_cpus)
        labels:
          use: held

      - record: use:jobwatt_cpus:sum
        expr: sum by (cluster) (increase(jobwatt_node_cpu_busy_seconds_total[2m]) and jobwatt_node_cpus) / 120
        labels:
          use: busy

      - record: use:jobwatt_gpus:sum
        expr: count by (cluster) (jobwatt_gpu_energy_joules_total)
        labels:
          use: "on"

      # Without any listed job this is unknown, since Slurm or the cluster role may be hiding them.
      - record: use:jobwatt_gpus:sum
        expr: |
          sum by (cluster) (
            max by (cluster, slurm_job_id) (jobwatt_slurm_job_gpus unless jobwatt_slurm_job_end_time_seconds)
          )
          or 0 * count by (cluster) (jobwatt_gpu_energy_joules_total) and on (cluster) jobwatt_slurm_job_info == 1
        labels:
          use: held

      - record: use:jobwatt_gpus:sum
        expr: sum by (cluster) (increase(jobwatt_job_gpu_busy_seconds_total[2m])) / 120
        labels:
          use: busy

      # The next four rules compare jobwatt's power, GPUs included, with Slurm's, over the nodes for which both have one.
      - record: slurm_node:jobwatt_compared_power_watts:max
        expr: |
          max by (cluster, slurm_node) (
            (
              sum by (cluster, job, instance) (jobwatt_node_power_watts or jobwatt_gpu_power_watts)
                # A sum that lacks a meter would make Slurm's figure look wrong.
                and on (cluster, job, instance) jobwatt_node_power_watts
                unless on (cluster, job, instance) (jobwatt_gpu_energy_joules_total unless jobwatt_gpu_power_watts)
            )
            * on (cluster, job, instance) group_left (slurm_node)
              topk by (cluster, job, instance) (1, jobwatt_node_info == 1)
          )
          and on (cluster, slurm_node) jobwatt_slurm_node_power_watts > 0

      - record: cluster:jobwatt_compared_power_watts:sum
        expr: sum by (cluster) (slurm_node:jobwatt_compared_power_watts:max)

      - record: cluster:jobwatt_compared_slurm_power_watts:sum
        expr: |
          sum by (cluster) (
            max by (cluster, slurm_node) (jobwatt_slurm_node_power_watts)
              and slurm_node:jobwatt_compared_power_watts:max
          )

      - record: cluster:jobwatt_compared_slurm_average_watts:sum
        expr: |
          sum by (cluster) (
            max by (cluster, slurm_node) (jobwatt_slurm_node_power_average_watts > 0)
              and slurm_node:jobwatt_compared_power_watts:max
          )

  # The interval must be under the 5 minutes for which a query looks back, or the panel would be empty at times.
  - name: jobwatt-dashboard-jobs
    interval: 4m
    rules:
      - record: slurm_job_id:jobwatt_unused_cpus:top50
        expr: |
          topk by (cluster) (50,
            # A node takes a job without a cpuset to hold all of its CPUs, so Slurm's number counts for such a job.
            (
              sum by (cluster, slurm_job_id) (jobwatt_job_cpus > 0)
                unless on (cluster, slurm_job_id) jobwatt_job_estimated_seconds_total{reason="unconfined"}
              or max by (cluster, slurm_job_id) (jobwatt_slurm_job_cpus)
            )
            - (
              sum by (cluster, slurm_job_id) (rate(jobwatt_job_cpu_seconds_total[4m]))
                < 0.25 * (
                  sum by (cluster, slurm_job_id) (jobwatt_job_cpus > 0)
                    unless on (cluster, slurm_job_id) jobwatt_job_estimated_seconds_total{reason="unconfined"}
                  or max by (cluster, slurm_job_id) (jobwatt_slurm_job_cpus)
                )
            )
            # The rate is too low for a job that did not run all the time: one that is new, has ended, or was
            # suspended or requeued.
            and on (cluster, slurm_job_id) (
              min by (cluster, slurm_job_id) (min_over_time(jobwatt_job_cpus[4m])) > 0
            )
            and on (cluster, slurm_job_id) (
              max by (cluster, slurm_job_id) ({__name__=~"jobwatt_job_(run_)?start_time_seconds"}) < time() - 4 * 60  # age
            )
            # A job that uses a GPU, or may be using one, is left out unless the driver says that the GPU is idle too.
            unless on (cluster, slurm_job_id) (
              rate(jobwatt_job_gpu_energy_joules_total[4m]) > 0
                unless rate(jobwatt_job_gpu_busy_seconds_total[4m])
                  < 0.1  # threshold: the job's GPUs on a node count as idle if less than this many are busy
              or rate(jobwatt_job_unmeasured_seconds_total{meter="gpu"}[4m]) > 0.01
            )
          )
