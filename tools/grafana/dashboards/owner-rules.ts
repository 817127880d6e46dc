// The recording rules that add jobs up by their owners. They differ only in what they add up.

const JOB = "cluster, slurm_job_id";
const JOB_ON_NODE = "cluster, job, instance, slurm_job_id";
const OWNER = "slurm_account, slurm_partition, slurm_user";

const LISTED = "jobwatt_slurm_job_info == 1";
// A failed scrape of the cluster role must not take the owners from sums that are kept. The present owner wins.
const RECENTLY_LISTED = `2 * (${LISTED}) or max_over_time(jobwatt_slurm_job_info[10m]) == 1`;

const GENERATED = "# Generated from tools/grafana/dashboards/owner-rules.ts by `npm run dashboards`.";

/** Indents all lines but the first, which stands where the text is put. */
function nested(text: string, spaces: number): string {
  return text.replaceAll("\n", `\n${" ".repeat(spaces)}`);
}

function rule(name: string, expression: string): string {
  return `      - record: ${name}\n        expr: |\n          ${nested(expression, 10)}`;
}

/**
 * Adds up figures by the owners of their jobs. Each of `jobs` is a job that may have a figure.
 *
 * "(unknown)" is filled in by way of the label `owner`, because VictoriaMetrics 1.79 gives an absent label the
 * value of some other label when label_replace reads it. An ended job can stay on a node for longer than it is
 * listed, so `filter` may leave out the zeros, or rounding errors, that it would give to "(unknown)".
 */
function byOwner(figures: string, jobs: string, info = LISTED, filter = ""): string {
  return `sum by (cluster, ${OWNER}) (
  label_replace(label_replace(label_replace(label_join(
    sum by (cluster, ${OWNER}) (
      sum by (${JOB}) (
        ${nested(figures, 8)}
      )
      * on (${JOB}) group_left (${OWNER}) group by (${JOB}, ${OWNER}) (
        topk by (${JOB}) (1, ${info})
        or on (${JOB}) group by (${JOB}) (${jobs})
      )
    ),
    "owner", ",", "slurm_account", "slurm_partition", "slurm_user"),
    "slurm_account", "(unknown)", "owner", ",.*"),
    "slurm_partition", "(unknown)", "owner", "[^,]*,,.*"),
    "slurm_user", "(unknown)", "owner", ".*,")
)${filter}`;
}

const unlessStalled = (name: string): string =>
  `${name}\n  unless on (cluster, job, instance) instance:jobwatt_stalled:info`;
const ownersPower = (name: string): string => rule(`association:${name}:sum`, byOwner(unlessStalled(name), name));
const sumOfOwners = (label: string, name: string): string =>
  rule(`${label}:${name}:sum`, `sum by (cluster, ${label}) (association:${name}:sum)`);
const byConsumer = (name: string): string =>
  rule(
    `consumer:jobwatt_${name}_joules:rate5m`,
    `sum by (cluster, consumer) (increase(jobwatt_node_${name}_joules_total[5m])) / 300`,
  );

const powerRules = [
  rule(
    "cluster:jobwatt_power_watts:sum",
    `sum by (cluster) (\n  ${nested(unlessStalled("jobwatt_node_power_watts"), 2)}\n)`,
  ),
  rule(
    "cluster:jobwatt_gpu_power_watts:sum",
    `sum by (cluster) (\n  ${nested(unlessStalled("jobwatt_gpu_power_watts"), 2)}\n)`,
  ),
  ...["energy", "gpu_energy", "platform_estimate"].map(byConsumer),
  ownersPower("jobwatt_job_power_watts"),
  ...["slurm_account", "slurm_partition", "slurm_user"].map((label) => sumOfOwners(label, "jobwatt_job_power_watts")),
  ownersPower("jobwatt_job_gpu_power_watts"),
  sumOfOwners("slurm_account", "jobwatt_job_gpu_power_watts"),
];

export const POWER_RULES = `${GENERATED}
#
# Recording rules for power, to keep for the long term. They give a few series for each account, partition
# and user, and none for a job or node. They need state.rules.yml. A job that \`jobwatt cluster\` does not know
# gets the owner "(unknown)", so that the sums cover all jobs. rate() is not used, because VictoriaMetrics would
# count a node that was on for part of the window at its full power.
groups:
  - name: jobwatt-power
    interval: 1m
    rules:
${powerRules.join("\n\n")}
`;

const inWindow = (selector: string): string => `last_over_time(${selector}[4m] offset 1m)`;
const bySlurm = (name: string): string => `max by (${JOB}) (last_over_time(jobwatt_slurm_job_${name}[5m]))`;
const STARTED = inWindow("jobwatt_job_start_time_seconds");

/** By how much a counter grew on each node in the rule's window. */
function increase(selector: string): string {
  return `clamp_min(
  sum by (${JOB_ON_NODE}) (
    ${inWindow(selector)}
  ) - (
    sum by (${JOB_ON_NODE}) (
      last_over_time(${selector}[1h] offset 5m)
        # A job that is requeued to a node that has rebooted gets a new start time, and counts from 0 again.
        unless on (${JOB_ON_NODE}) (
          ${STARTED}
            - last_over_time(jobwatt_job_start_time_seconds[1h] offset 5m) > 1
        )
    )
    or 0 * max by (${JOB_ON_NODE}) (
      ${STARTED} > time() - 60 * 60  # a new job
    )
  ), 0
)`;
}

const UNCONFINED = inWindow('jobwatt_job_estimated_seconds_total{reason="unconfined"}');
const bySlurmOnEachNode = (name: string): string => `(\n  ${bySlurm(name)}\n  / ${bySlurm("nodes")}\n)`;

const heldCpuSeconds = `${increase("jobwatt_job_allocated_cpu_seconds_total")}
* (
  # A node takes a job without a cpuset to hold all of its CPUs, so Slurm's number counts for such a job.
  group by (${JOB_ON_NODE}) (
    ${UNCONFINED}
  )
  * on (${JOB}) group_left () ${nested(bySlurmOnEachNode("cpus"), 2)}
  / on (cluster, job, instance) group_left () last_over_time(jobwatt_node_cpus[5m])
  or group by (${JOB_ON_NODE}) (
    ${inWindow('jobwatt_job_cpu_seconds_total{cpu_mode="user"}')}
      unless on (${JOB_ON_NODE})
      ${UNCONFINED}
  )
)`;

const heldGpuSeconds = `${increase("jobwatt_job_elapsed_seconds_total")}
* (
  max by (${JOB_ON_NODE}) (${inWindow("jobwatt_job_gpus_held")}) > 0
  or group by (${JOB_ON_NODE}) (
    ${STARTED}
      and on (cluster, job, instance) last_over_time(jobwatt_gpu_power_watts[5m])
  )
  * on (${JOB}) group_left () ${nested(bySlurmOnEachNode("gpus"), 2)}
)
# A GPU whose busy time is not known must not count as idle.
unless on (${JOB_ON_NODE}) (
  ${inWindow("jobwatt_job_gpu_energy_joules_total")}
    unless ${inWindow("jobwatt_job_gpu_busy_seconds_total")}
  or delta(jobwatt_job_unmeasured_seconds_total{meter="gpu"}[4m] offset 1m) > 1
)`;

/** Use counts only where what the job held is known, because the dashboards divide one by the other. */
function whereHeldIsKnown(quantity: string, known: string): string {
  return `${increase(`jobwatt_job_${quantity}_total`)}\nand on (${JOB_ON_NODE}) (\n  ${known}\n)`;
}

const [energyRule = "", ...otherRules] = Object.entries({
  energy_joules: increase('{__name__=~"jobwatt_job_(gpu_)?energy_joules_total"}'),
  cpu_seconds: whereHeldIsKnown(
    "cpu_seconds",
    `${inWindow("jobwatt_job_allocated_cpu_seconds_total")}
    unless on (${JOB_ON_NODE}) (
      ${UNCONFINED}
        unless on (${JOB}) ${bySlurm("cpus")}
    )`,
  ),
  held_cpu_seconds: heldCpuSeconds,
  gpu_busy_seconds: whereHeldIsKnown(
    "gpu_busy_seconds",
    `${inWindow("jobwatt_job_gpus_held")}
  or ${inWindow("jobwatt_job_gpu_busy_seconds_total")}
    and on (${JOB}) ${bySlurm("gpus")}`,
  ),
  held_gpu_seconds: heldGpuSeconds,
}).map(([name, figures]) =>
  rule(
    `association:jobwatt_job_${name}:increase4m`,
    byOwner(figures, `\n          ${STARTED}\n        `, RECENTLY_LISTED, " > 0.001"),
  ),
);

export const USAGE_RULES = `${GENERATED}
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
${rule("cluster:jobwatt_usage_recorded:info", "group by (cluster) (jobwatt_build_info)")}

${energyRule}

  # These cost twice as much as the group above. Without them, the dashboards show no waste by account or user.
  - name: jobwatt-usage-of-cpus-and-gpus
    interval: 4m
    rules:
${otherRules.join("\n\n")}
`;
