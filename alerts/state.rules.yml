# Recording rules that the other rule files and the dashboards need. Always load this file.
# A series that ends in :info is 1 while its condition holds, and absent otherwise. None has a job id.
# A "cluster role" is a process `jobwatt cluster`, which polls Slurm. A cluster may have two for failover.
#
# All the rule files run on VictoriaMetrics too, which differs from Prometheus in these ways:
# - vmalert shows a rule the previous evaluation's results of the other rules in its group, not the present one's.
# - A stored value keeps about 12 digits, so a constant may seem to change. The rules therefore compare with a
#   small number instead of 0.
# - changes() and increase() may count a series' first value, as if it had risen from 0. The rules use
#   stddev_over_time() to ask whether a value moves.
# - rate() divides by the time for which the series has samples, not by the whole range.
groups:
  - name: jobwatt-state
    interval: 30s
    rules:
      # Marks a cluster role whose last poll is older than another role's, so that the rules ignore it.
      # A role that hides the nodes from Prometheus because of PrivateData never makes another outdated.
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

      # Marks a cluster in which no role has an answer from Slurm to serve. The rules below then carry the
      # nodes' last states forward. Otherwise a restart of the role would resolve every alert on node
      # states, and stop the inhibition of alerts for powered-down nodes. They repeat this condition instead of
      # reading the series, which vmalert would give them one evaluation late.
      - record: cluster:jobwatt_slurm_silent:info
        expr: |
          group by (cluster) (max_over_time(jobwatt_slurm_up[1d]))
            unless on (cluster) (jobwatt_slurm_up == 1 or jobwatt_slurm_last_poll_time_seconds)

      # Marks a cluster in which no poll has worked for 3 minutes. Alerts use it so as not to compare
      # an old answer from Slurm with the nodes' current figures.
      - record: cluster:jobwatt_slurm_outdated:info
        expr: |
          group by (cluster) (max_over_time(jobwatt_slurm_up[1d]))
            unless on (cluster) max_over_time(jobwatt_slurm_up[3m]) == 1

      # The next three rules repeat the conditions of the first two instead of reading their series. Under vmalert
      # those come one evaluation late, so the states would be lost at the moment when a role stops.
      - record: slurm_node:jobwatt_state:info
        expr: |
          group by (cluster, slurm_node, state) (
            jobwatt_slurm_node_state == 1
              unless on (cluster, job, instance) jobwatt_slurm_last_poll_time_seconds < on (cluster) group_left ()
                max by (cluster) (
                  jobwatt_slurm_last_poll_time_seconds unless on (cluster, job, instance) jobwatt_withheld_info{data="nodes"}
                )
          )
          or slurm_node:jobwatt_state:info
            and on (cluster) max_over_time(jobwatt_slurm_up[1d])
            unless on (cluster) (jobwatt_slurm_up == 1 or jobwatt_slurm_last_poll_time_seconds)

      - record: slurm_node:jobwatt_flag:info
        expr: |
          group by (cluster, slurm_node, flag) (
            jobwatt_slurm_node_flag == 1
              unless on (cluster, job, instance) jobwatt_slurm_last_poll_time_seconds < on (cluster) group_left ()
                max by (cluster) (
                  jobwatt_slurm_last_poll_time_seconds unless on (cluster, job, instance) jobwatt_withheld_info{data="nodes"}
                )
          )
          or slurm_node:jobwatt_flag:info
            and on (cluster) max_over_time(jobwatt_slurm_up[1d])
            unless on (cluster) (jobwatt_slurm_up == 1 or jobwatt_slurm_last_poll_time_seconds)

      - record: slurm_node:jobwatt_reason:info
        expr: |
          group by (cluster, slurm_node, reason) (
            jobwatt_slurm_node_reason_info == 1
              unless on (cluster, job, instance) jobwatt_slurm_last_poll_time_seconds < on (cluster) group_left ()
                max by (cluster) (
                  jobwatt_slurm_last_poll_time_seconds unless on (cluster, job, instance) jobwatt_withheld_info{data="nodes"}
                )
          )
          or slurm_node:jobwatt_reason:info
            and on (cluster) max_over_time(jobwatt_slurm_up[1d])
            unless on (cluster) (jobwatt_slurm_up == 1 or jobwatt_slurm_last_poll_time_seconds)

      # A node with the flag drain or fail counts as drained once no job is left on it. Before that it is draining.
      - record: slurm_node:jobwatt_drained:info
        expr: |
          group by (cluster, slurm_node) (slurm_node:jobwatt_flag:info{flag=~"drain|fail"})
            unless on (cluster, slurm_node) slurm_node:jobwatt_state:info{state=~"allocated|mixed"}
            unless on (cluster, slurm_node) slurm_node:jobwatt_flag:info{flag="completing"}

      # Marks a node that is powered down, is rebooting or has just booted. Most alerts on its health are held back.
      - record: slurm_node:jobwatt_expected_off:info
        expr: |
          group by (cluster, slurm_node) (
            max_over_time(
              slurm_node:jobwatt_flag:info{flag=~"powered_down|powering_down|powering_up|reboot_issued"}
                [5m]  # threshold: how long a node counts as just booted after power saving or a reboot by Slurm
            )
            or
            time() - jobwatt_slurm_node_boot_time_seconds
              < 5 * 60  # threshold: seconds for which a node counts as just booted after any other boot
          )

      # Marks an exporter that has taken no sample for 3 minutes. The rule asks whether the sample's time
      # changes, not how old it is, because a node's clock may be wrong. An exporter that has stopped
      # pushing over OTLP is marked too, for as long as the collector keeps its series.
      - record: instance:jobwatt_stalled:info
        expr: |
          group by (cluster, job, instance) (
            stddev_over_time(jobwatt_last_sample_time_seconds[3m]) < 0.1
              and count_over_time(jobwatt_last_sample_time_seconds[3m]) > 1
            or
            jobwatt_last_sample_time_seconds
              unless count_over_time(jobwatt_last_sample_time_seconds[3m])
          )

      # Marks the exporters of nodes that should be on. Other rules join with it to get the label slurm_node.
      - record: instance:jobwatt_node_on:info
        expr: |
          topk by (cluster, job, instance) (1,
            group by (cluster, job, instance, slurm_node) (jobwatt_node_info{slurm_power!="off"} == 1)
          )
          unless on (cluster, slurm_node) slurm_node:jobwatt_expected_off:info

      # Marks the exporters of nodes that should be on, if they are also taking samples.
      - record: instance:jobwatt_node_sampling:info
        expr: |
          instance:jobwatt_node_on:info
            unless on (cluster, job, instance) instance:jobwatt_stalled:info

      # The power of processors and memory (RAPL) and that of GPUs do not overlap, so they can be added.
      # A node may have either without the other.
      - record: instance:jobwatt_measured_power_watts:sum
        expr: sum by (cluster, job, instance) (jobwatt_node_power_watts or jobwatt_gpu_power_watts)
