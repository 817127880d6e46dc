# Generated from tools/grafana/dashboards/owner-rules.ts by `npm run dashboards`.
#
# Recording rules for power, to keep for the long term. They give a few series for each account, partition
# and user, and none for a job or node. They need state.rules.yml. A job that `jobwatt cluster` does not know
# gets the owner "(unknown)", so that the sums cover all jobs. rate() is not used, because VictoriaMetrics would
# count a node that was on for part of the window at its full power.
groups:
  - name: jobwatt-power
    interval: 1m
    rules:
      - record: cluster:jobwatt_power_watts:sum
        expr: |
          sum by (cluster) (
            jobwatt_node_power_watts
              unless on (cluster, job, instance) instance:jobwatt_stalled:info
          )

      - record: cluster:jobwatt_gpu_power_watts:sum
        expr: |
          sum by (cluster) (
            jobwatt_gpu_power_watts
              unless on (cluster, job, instance) instance:jobwatt_stalled:info
          )

      - record: consumer:jobwatt_energy_joules:rate5m
        expr: |
          sum by (cluster, consumer) (increase(jobwatt_node_energy_joules_total[5m])) / 300

      - record: consumer:jobwatt_gpu_energy_joules:rate5m
        expr: |
          sum by (cluster, consumer) (increase(jobwatt_node_gpu_energy_joules_total[5m])) / 300

      - record: consumer:jobwatt_platform_estimate_joules:rate5m
        expr: |
          sum by (cluster, consumer) (increase(jobwatt_node_platform_estimate_joules_total[5m])) / 300

      - record: association:jobwatt_job_power_watts:sum
        expr: |
          sum by (cluster, slurm_account, slurm_partition, slurm_user) (
            label_replace(label_replace(label_replace(label_join(
              sum by (cluster, slurm_account, slurm_partition, slurm_user) (
                sum by (cluster, slurm_job_id) (
                  jobwatt_job_power_watts
                    unless on (cluster, job, instance) instance:jobwatt_stalled:info
                )
                * on (cluster, slurm_job_id) group_left (slurm_account, slurm_partition, slurm_user) group by (cluster, slurm_job_id, slurm_account, slurm_partition, slurm_user) (
                  topk by (cluster, slurm_job_id) (1, jobwatt_slurm_job_info == 1)
                  or on (cluster, slurm_job_id) group by (cluster, slurm_job_id) (jobwatt_job_power_watts)
                )
              ),
              "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
              "slurm_account", "(unknown)", "owner", ",.*"),
              "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
              "slurm_user", "(unknown)", "owner", ".*,")
          )

      - record: slurm_account:jobwatt_job_power_watts:sum
        expr: |
          sum by (cluster, slurm_account) (association:jobwatt_job_power_watts:sum)

      - record: slurm_partition:jobwatt_job_power_watts:sum
        expr: |
          sum by (cluster, slurm_partition) (association:jobwatt_job_power_watts:sum)

      - record: slurm_user:jobwatt_job_power_watts:sum
        expr: |
          sum by (cluster, slurm_user) (association:jobwatt_job_power_watts:sum)

      - record: association:jobwatt_job_gpu_power_watts:sum
        expr: |
          sum by (cluster, slurm_account, slurm_partition, slurm_user) (
            label_replace(label_replace(label_replace(label_join(
              sum by (cluster, slurm_account, slurm_partition, slurm_user) (
                sum by (cluster, slurm_job_id) (
                  jobwatt_job_gpu_power_watts
                    unless on (cluster, job, instance) instance:jobwatt_stalled:info
                )
                * on (cluster, slurm_job_id) group_left (slurm_account, slurm_partition, slurm_user) group by (cluster, slurm_job_id, slurm_account, slurm_partition, slurm_user) (
                  topk by (cluster, slurm_job_id) (1, jobwatt_slurm_job_info == 1)
                  or on (cluster, slurm_job_id) group by (cluster, slurm_job_id) (jobwatt_job_gpu_power_watts)
                )
              ),
              "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
              "slurm_account", "(unknown)", "owner", ",.*"),
              "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
              "slurm_user", "(unknown)", "owner", ".*,")
          )

      - record: slurm_account:jobwatt_job_gpu_power_watts:sum
        expr: |
          sum by (cluster, slurm_account) (association:jobwatt_job_gpu_power_watts:sum)
