# What the other files and the dashboards build on. Always load it.
# Each info series is 1 while it holds and absent otherwise, and none has a job id.
groups:
  - name: jobwatt-state
    interval: 30s
    rules:
      # Of two cluster roles, only the one that polled last is believed, unless it withholds the nodes.
      - record: instance:jobwatt_outdated_replica:info
        expr: |
          group by (cluster, job, instance) (
            jobwatt_slurm_last_poll_time_seconds
              < on (cluster) group_left ()
            max by (cluster) (
              jobwatt_slurm_last_poll_time_seconds
                unless on (cluster, job, instance) jobwatt_withheld_info{data="nodes"}
            )
          )

      # While no cluster role has an answer to serve, the last one is carried forward below. Otherwise
      # a restart would resolve every alert on node states, and lift the inhibition for sleeping nodes.
      - record: cluster:jobwatt_slurm_silent:info
        expr: |
          group by (cluster) (max_over_time(jobwatt_slurm_up[1d]))
            unless on (cluster) (jobwatt_slurm_up == 1 or jobwatt_slurm_last_poll_time_seconds)

      # An old answer must not be compared with what nodes say now.
      - record: cluster:jobwatt_slurm_outdated:info
        expr: |
          group by (cluster) (max_over_time(jobwatt_slurm_up[1d]))
            unless on (cluster) max_over_time(jobwatt_slurm_up[3m]) == 1

      - record: slurm_node:jobwatt_state:info
        expr: |
          group by (cluster, slurm_node, state) (
            jobwatt_slurm_node_state == 1
              unless on (cluster, job, instance) instance:jobwatt_outdated_replica:info
          )
          or slurm_node:jobwatt_state:info and on (cluster) cluster:jobwatt_slurm_silent:info

      - record: slurm_node:jobwatt_flag:info
        expr: |
          group by (cluster, slurm_node, flag) (
            jobwatt_slurm_node_flag == 1
              unless on (cluster, job, instance) instance:jobwatt_outdated_replica:info
          )
          or slurm_node:jobwatt_flag:info and on (cluster) cluster:jobwatt_slurm_silent:info

      - record: slurm_node:jobwatt_reason:info
        expr: |
          group by (cluster, slurm_node, reason) (
            jobwatt_slurm_node_reason_info == 1
              unless on (cluster, job, instance) instance:jobwatt_outdated_replica:info
          )
          or slurm_node:jobwatt_reason:info and on (cluster) cluster:jobwatt_slurm_silent:info

      # Drained or failed, with no job left. Until then a node is only draining.
      - record: slurm_node:jobwatt_drained:info
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag=~"drain|fail"})
            unless on (cluster, slurm_node) slurm_node:jobwatt_state:info{state=~"allocated|mixed"}
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="completing"}

      - record: slurm_node:jobwatt_expected_off:info
        expr: |
          group by (cluster, slurm_node) (
            max_over_time(
              slurm_node:jobwatt_flag:info{flag=~"powered_down|powering_down|powering_up|reboot_issued"}
                [5m]  # threshold: how long after it was off a node has "just booted"
            )
            or
            time() - jobwatt_slurm_node_boot_time_seconds
              < 5 * 60  # threshold: the same after any other boot, in seconds
          )

      # By change and not by age, so that a node's clock may be wrong. A pushed series that has
      # ended looks like this too, for as long as it lives on.
      - record: instance:jobwatt_stalled:info
        expr: |
          group by (cluster, job, instance) (
            changes(jobwatt_last_sample_time_seconds[3m]) == 0
              and count_over_time(jobwatt_last_sample_time_seconds[3m]) > 1
            or
            jobwatt_last_sample_time_seconds
              unless count_over_time(jobwatt_last_sample_time_seconds[3m])
          )

      # The exporters of nodes that should be on. Joining with it adds the node's name.
      - record: instance:jobwatt_node_on:info
        expr: |
          topk by (cluster, job, instance) (1,
            group by (cluster, job, instance, slurm_node) (jobwatt_node_info{slurm_power!="off"} == 1)
          )
          unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info

      # Those of them whose figures are current.
      - record: instance:jobwatt_node_sampling:info
        expr: |
          instance:jobwatt_node_on:info
            unless on (cluster, job, instance) instance:jobwatt_stalled:info

      # RAPL and GPUs do not overlap. A node may have either without the other.
      - record: instance:jobwatt_measured_power_watts:sum
        expr: sum by (cluster, job, instance) (jobwatt_node_power_watts or jobwatt_gpu_power_watts)
