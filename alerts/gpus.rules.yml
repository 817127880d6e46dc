# An alert on GPUs that jobs hold and do not use. It needs state.rules.yml, and either jobwatt's prolog or
# `jobwatt cluster`. Each number that a site may want to change is marked "threshold".
groups:
  # Reading a metric with a job id is costly, so this group runs as seldom as a query's lookback of 5 minutes allows.
  - name: jobwatt-gpus
    interval: 4m
    rules:
      # Gives the GPUs that a running job uses on a node, and is absent where that is unknown. They are the GPUs
      # on which it has had a process, or none if those are hardly busy. More busy time than those GPUs can supply
      # means that the node has not seen all of the job's processes.
      #
      # The part after `or` is for a node without the prolog, where a job that has never touched a GPU has no GPU
      # series. That counts as 0 only if the node has a driver that gives busy time, and a GPU that nobody uses.
      - record: slurm_job_id:jobwatt_gpus_in_use:max
        expr: |
          max by (cluster, slurm_node, slurm_job_id) (
            (
              (
                jobwatt_job_gpus_used * (
                  rate(jobwatt_job_gpu_busy_seconds_total[5m])
                    > bool 0.05  # threshold: the job's GPUs on a node are idle if less than this many are busy
                )
                unless rate(jobwatt_job_gpu_busy_seconds_total[5m]) > jobwatt_job_gpus_used + 0.5
                unless (rate(jobwatt_job_gpu_busy_seconds_total[5m]) > 0.05 and jobwatt_job_gpus_used == 0)
                and jobwatt_job_cpus > 0
                or
                0 * (jobwatt_job_cpus > 0)
                  and on (cluster, slurm_job_id) jobwatt_slurm_job_gpus > 0
                  unless (jobwatt_job_gpus_used or jobwatt_job_gpus_held or jobwatt_job_gpu_energy_joules_total)
                  and on (cluster, job, instance) jobwatt_source_up{source=~"nvml|amdgpu"} == 1
                  and on (cluster, job, instance) rate(jobwatt_node_gpu_energy_joules_total{consumer="unallocated"}[5m]) > 1
              )
              unless on (cluster, job, instance, slurm_job_id) rate(jobwatt_job_unmeasured_seconds_total{meter="gpu"}[5m]) > 0.01
              unless on (cluster, job, instance) rate(jobwatt_gpu_unmeasured_seconds_total[5m]) > 0.01
              unless on (cluster, job, instance) jobwatt_source_up{source=~"nvml|amdgpu|intel_gpu"} == 0
            )
            * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
          )

      # With the prolog, a node knows how many GPUs the job holds there. Without it only the whole job's number is
      # known, so all of the job's nodes must report, and those that use less than an even share are named.
      #
      # The user is looked up for the text, so that the alert does not start anew when the cluster role restarts.
      - alert: JobwattGpuIdle
        expr: |
          slurm_job_id:jobwatt_gpus_in_use:max < max by (cluster, slurm_node, slurm_job_id) (
            jobwatt_job_gpus_held
              * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
          )
          or
          slurm_job_id:jobwatt_gpus_in_use:max < on (cluster, slurm_job_id) group_left ()
            max by (cluster, slurm_job_id) (jobwatt_slurm_job_gpus / (jobwatt_slurm_job_nodes > 0))
            and on (cluster, slurm_job_id) sum by (cluster, slurm_job_id) (slurm_job_id:jobwatt_gpus_in_use:max)
              < max by (cluster, slurm_job_id) (jobwatt_slurm_job_gpus)
            and on (cluster, slurm_job_id) count by (cluster, slurm_job_id) (slurm_job_id:jobwatt_gpus_in_use:max)
              == max by (cluster, slurm_job_id) (jobwatt_slurm_job_nodes)
            unless on (cluster, slurm_node, slurm_job_id) jobwatt_job_gpus_held
              * on (cluster, job, instance) group_left (slurm_node) instance:jobwatt_node_sampling:info
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A job leaves a GPU idle
          description: >-
            Job {{ $labels.slurm_job_id }}
            {{- with printf "jobwatt_slurm_job_info{cluster=%q,slurm_job_id=%q,slurm_user!=''} == 1"
            (or $labels.cluster "") $labels.slurm_job_id | query }} of {{ . | first | label "slurm_user" }}{{ end }}
            uses {{ if eq $value 0.0 }}none{{ else }}only {{ printf "%.0f" $value }}{{ end }} of the GPUs that it holds on
            {{ $labels.slurm_node }}.
          runbook_url: docs/alerts.md#jobwattgpuidle
