# Generated from tools/grafana/dashboards/owner-rules.ts by `npm run dashboards`.
#
# Recording rules for what each account, partition and user has used, which the dashboards add up over their
# time range. Each value is the growth of the jobs' counters from 5 minutes before its time to 1 minute before,
# by when every scrape has arrived. So the intervals must stay at 4m.
#
# increase() would miss the start of each job, and extrapolate. Here a new job counts from 0, and a node that
# could not be scraped for up to an hour catches up. No rule reads another's result, because vmalert would give
# it that of the evaluation before.
groups:
  - name: jobwatt-usage
    interval: 4m
    rules:
      - record: cluster:jobwatt_usage_recorded:info
        expr: |
          group by (cluster) (jobwatt_build_info)

      - record: association:jobwatt_job_energy_joules:increase4m
        expr: |
          sum by (cluster, slurm_account, slurm_partition, slurm_user) (
            label_replace(label_replace(label_replace(label_join(
              sum by (cluster, slurm_account, slurm_partition, slurm_user) (
                sum by (cluster, slurm_job_id) (
                  clamp_min(
                    sum by (cluster, job, instance, slurm_job_id) (
                      last_over_time({__name__=~"jobwatt_job_(gpu_)?energy_joules_total"}[4m] offset 1m)
                    ) - (
                      sum by (cluster, job, instance, slurm_job_id) (
                        last_over_time({__name__=~"jobwatt_job_(gpu_)?energy_joules_total"}[1h] offset 5m)
                          # A job that is requeued to a node that has rebooted gets a new start time, and counts from 0 again.
                          unless on (cluster, job, instance, slurm_job_id) (
                            last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                              - last_over_time(jobwatt_job_start_time_seconds[1h] offset 5m) > 1
                          )
                      )
                      or 0 * max by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m) > time() - 60 * 60  # a new job
                      )
                    ), 0
                  )
                )
                * on (cluster, slurm_job_id) group_left (slurm_account, slurm_partition, slurm_user) group by (cluster, slurm_job_id, slurm_account, slurm_partition, slurm_user) (
                  topk by (cluster, slurm_job_id) (1, 2 * (jobwatt_slurm_job_info == 1) or max_over_time(jobwatt_slurm_job_info[10m]) == 1)
                  or on (cluster, slurm_job_id) group by (cluster, slurm_job_id) (
                    last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                  )
                )
              ),
              "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
              "slurm_account", "(unknown)", "owner", ",.*"),
              "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
              "slurm_user", "(unknown)", "owner", ".*,")
          ) > 0.001

  # These cost twice as much as the group above. Without them, the dashboards show no waste by account or user.
  - name: jobwatt-usage-of-cpus-and-gpus
    interval: 4m
    rules:
      - record: association:jobwatt_job_cpu_seconds:increase4m
        expr: |
          sum by (cluster, slurm_account, slurm_partition, slurm_user) (
            label_replace(label_replace(label_replace(label_join(
              sum by (cluster, slurm_account, slurm_partition, slurm_user) (
                sum by (cluster, slurm_job_id) (
                  clamp_min(
                    sum by (cluster, job, instance, slurm_job_id) (
                      last_over_time(jobwatt_job_cpu_seconds_total[4m] offset 1m)
                    ) - (
                      sum by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_cpu_seconds_total[1h] offset 5m)
                          # A job that is requeued to a node that has rebooted gets a new start time, and counts from 0 again.
                          unless on (cluster, job, instance, slurm_job_id) (
                            last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                              - last_over_time(jobwatt_job_start_time_seconds[1h] offset 5m) > 1
                          )
                      )
                      or 0 * max by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m) > time() - 60 * 60  # a new job
                      )
                    ), 0
                  )
                  and on (cluster, job, instance, slurm_job_id) (
                    last_over_time(jobwatt_job_allocated_cpu_seconds_total[4m] offset 1m)
                      unless on (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_estimated_seconds_total{reason="unconfined"}[4m] offset 1m)
                          unless on (cluster, slurm_job_id) max by (cluster, slurm_job_id) (last_over_time(jobwatt_slurm_job_cpus[5m]))
                      )
                  )
                )
                * on (cluster, slurm_job_id) group_left (slurm_account, slurm_partition, slurm_user) group by (cluster, slurm_job_id, slurm_account, slurm_partition, slurm_user) (
                  topk by (cluster, slurm_job_id) (1, 2 * (jobwatt_slurm_job_info == 1) or max_over_time(jobwatt_slurm_job_info[10m]) == 1)
                  or on (cluster, slurm_job_id) group by (cluster, slurm_job_id) (
                    last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                  )
                )
              ),
              "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
              "slurm_account", "(unknown)", "owner", ",.*"),
              "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
              "slurm_user", "(unknown)", "owner", ".*,")
          ) > 0.001

      - record: association:jobwatt_job_held_cpu_seconds:increase4m
        expr: |
          sum by (cluster, slurm_account, slurm_partition, slurm_user) (
            label_replace(label_replace(label_replace(label_join(
              sum by (cluster, slurm_account, slurm_partition, slurm_user) (
                sum by (cluster, slurm_job_id) (
                  clamp_min(
                    sum by (cluster, job, instance, slurm_job_id) (
                      last_over_time(jobwatt_job_allocated_cpu_seconds_total[4m] offset 1m)
                    ) - (
                      sum by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_allocated_cpu_seconds_total[1h] offset 5m)
                          # A job that is requeued to a node that has rebooted gets a new start time, and counts from 0 again.
                          unless on (cluster, job, instance, slurm_job_id) (
                            last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                              - last_over_time(jobwatt_job_start_time_seconds[1h] offset 5m) > 1
                          )
                      )
                      or 0 * max by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m) > time() - 60 * 60  # a new job
                      )
                    ), 0
                  )
                  * (
                    # A node takes a job without a cpuset to hold all of its CPUs, so Slurm's number counts for such a job.
                    group by (cluster, job, instance, slurm_job_id) (
                      last_over_time(jobwatt_job_estimated_seconds_total{reason="unconfined"}[4m] offset 1m)
                    )
                    * on (cluster, slurm_job_id) group_left () (
                      max by (cluster, slurm_job_id) (last_over_time(jobwatt_slurm_job_cpus[5m]))
                      / max by (cluster, slurm_job_id) (last_over_time(jobwatt_slurm_job_nodes[5m]))
                    )
                    / on (cluster, job, instance) group_left () last_over_time(jobwatt_node_cpus[5m])
                    or group by (cluster, job, instance, slurm_job_id) (
                      last_over_time(jobwatt_job_cpu_seconds_total{cpu_mode="user"}[4m] offset 1m)
                        unless on (cluster, job, instance, slurm_job_id)
                        last_over_time(jobwatt_job_estimated_seconds_total{reason="unconfined"}[4m] offset 1m)
                    )
                  )
                )
                * on (cluster, slurm_job_id) group_left (slurm_account, slurm_partition, slurm_user) group by (cluster, slurm_job_id, slurm_account, slurm_partition, slurm_user) (
                  topk by (cluster, slurm_job_id) (1, 2 * (jobwatt_slurm_job_info == 1) or max_over_time(jobwatt_slurm_job_info[10m]) == 1)
                  or on (cluster, slurm_job_id) group by (cluster, slurm_job_id) (
                    last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                  )
                )
              ),
              "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
              "slurm_account", "(unknown)", "owner", ",.*"),
              "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
              "slurm_user", "(unknown)", "owner", ".*,")
          ) > 0.001

      - record: association:jobwatt_job_gpu_busy_seconds:increase4m
        expr: |
          sum by (cluster, slurm_account, slurm_partition, slurm_user) (
            label_replace(label_replace(label_replace(label_join(
              sum by (cluster, slurm_account, slurm_partition, slurm_user) (
                sum by (cluster, slurm_job_id) (
                  clamp_min(
                    sum by (cluster, job, instance, slurm_job_id) (
                      last_over_time(jobwatt_job_gpu_busy_seconds_total[4m] offset 1m)
                    ) - (
                      sum by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_gpu_busy_seconds_total[1h] offset 5m)
                          # A job that is requeued to a node that has rebooted gets a new start time, and counts from 0 again.
                          unless on (cluster, job, instance, slurm_job_id) (
                            last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                              - last_over_time(jobwatt_job_start_time_seconds[1h] offset 5m) > 1
                          )
                      )
                      or 0 * max by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m) > time() - 60 * 60  # a new job
                      )
                    ), 0
                  )
                  and on (cluster, job, instance, slurm_job_id) (
                    last_over_time(jobwatt_job_gpus_held[4m] offset 1m)
                    or last_over_time(jobwatt_job_gpu_busy_seconds_total[4m] offset 1m)
                      and on (cluster, slurm_job_id) max by (cluster, slurm_job_id) (last_over_time(jobwatt_slurm_job_gpus[5m]))
                  )
                )
                * on (cluster, slurm_job_id) group_left (slurm_account, slurm_partition, slurm_user) group by (cluster, slurm_job_id, slurm_account, slurm_partition, slurm_user) (
                  topk by (cluster, slurm_job_id) (1, 2 * (jobwatt_slurm_job_info == 1) or max_over_time(jobwatt_slurm_job_info[10m]) == 1)
                  or on (cluster, slurm_job_id) group by (cluster, slurm_job_id) (
                    last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                  )
                )
              ),
              "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
              "slurm_account", "(unknown)", "owner", ",.*"),
              "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
              "slurm_user", "(unknown)", "owner", ".*,")
          ) > 0.001

      - record: association:jobwatt_job_held_gpu_seconds:increase4m
        expr: |
          sum by (cluster, slurm_account, slurm_partition, slurm_user) (
            label_replace(label_replace(label_replace(label_join(
              sum by (cluster, slurm_account, slurm_partition, slurm_user) (
                sum by (cluster, slurm_job_id) (
                  clamp_min(
                    sum by (cluster, job, instance, slurm_job_id) (
                      last_over_time(jobwatt_job_elapsed_seconds_total[4m] offset 1m)
                    ) - (
                      sum by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_elapsed_seconds_total[1h] offset 5m)
                          # A job that is requeued to a node that has rebooted gets a new start time, and counts from 0 again.
                          unless on (cluster, job, instance, slurm_job_id) (
                            last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                              - last_over_time(jobwatt_job_start_time_seconds[1h] offset 5m) > 1
                          )
                      )
                      or 0 * max by (cluster, job, instance, slurm_job_id) (
                        last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m) > time() - 60 * 60  # a new job
                      )
                    ), 0
                  )
                  * (
                    max by (cluster, job, instance, slurm_job_id) (last_over_time(jobwatt_job_gpus_held[4m] offset 1m)) > 0
                    or group by (cluster, job, instance, slurm_job_id) (
                      last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                        and on (cluster, job, instance) last_over_time(jobwatt_gpu_power_watts[5m])
                    )
                    * on (cluster, slurm_job_id) group_left () (
                      max by (cluster, slurm_job_id) (last_over_time(jobwatt_slurm_job_gpus[5m]))
                      / max by (cluster, slurm_job_id) (last_over_time(jobwatt_slurm_job_nodes[5m]))
                    )
                  )
                  # A GPU whose busy time is not known must not count as idle.
                  unless on (cluster, job, instance, slurm_job_id) (
                    last_over_time(jobwatt_job_gpu_energy_joules_total[4m] offset 1m)
                      unless last_over_time(jobwatt_job_gpu_busy_seconds_total[4m] offset 1m)
                    or delta(jobwatt_job_unmeasured_seconds_total{meter="gpu"}[4m] offset 1m) > 1
                  )
                )
                * on (cluster, slurm_job_id) group_left (slurm_account, slurm_partition, slurm_user) group by (cluster, slurm_job_id, slurm_account, slurm_partition, slurm_user) (
                  topk by (cluster, slurm_job_id) (1, 2 * (jobwatt_slurm_job_info == 1) or max_over_time(jobwatt_slurm_job_info[10m]) == 1)
                  or on (cluster, slurm_job_id) group by (cluster, slurm_job_id) (
                    last_over_time(jobwatt_job_start_time_seconds[4m] offset 1m)
                  )
                )
              ),
              "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
              "slurm_account", "(unknown)", "owner", ",.*"),
              "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
              "slurm_user", "(unknown)", "owner", ".*,")
          ) > 0.001
