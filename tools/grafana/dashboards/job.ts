// The Job dashboard. Its totals cover the whole job, whatever the start of the time range.

import { type Line, dashboard } from "./dashboard.ts";
import { jobTable } from "./job-table.ts";
import { NODE_LINK } from "./links.ts";
import {
  BYTES,
  COUNT,
  CPU_HOURS,
  type Format,
  HERTZ,
  KWH,
  NUMBER,
  PERCENT,
  TEXT,
  WATTS,
  graph,
  stat,
  table,
} from "./panels.ts";
import { type JobScope, JobTotals } from "./queries/job-totals.ts";
import {
  JOB,
  JOB_ON_NODE,
  JOB_POWER,
  JOULES_IN_A_KWH,
  NODE,
  STEP_ENERGY,
  STEP_POWER,
  ratio,
  select,
  withLabel,
} from "./queries/promql.ts";
import { typedBaseId, typedRawIds } from "./queries/typed-text.ts";
import type { PanelJson } from "./schema.ts";
import { hiddenJobIds, hiddenNumber, hiddenText, idMatcher, textBox } from "./variables.ts";

// `jobwatt job` looks back 90 days too. PromQL adds up the parts of a duration.
const SEARCHED = "90d${__range_s}s";
const NO_ID = "(vector($base_id) == 0)";

function wholeJob(ids: string, window = "${age}s"): JobScope {
  return {
    jobs: [idMatcher(ids)],
    window,
    step: "${step}s",
    subquery: (inner) => `(${inner})[\${length}s:\${step}s] @ $until`,
  };
}

const job = new JobTotals(wholeJob("raw_ids"));
const searched = new JobTotals(wholeJob("raw_ids", SEARCHED));

// Slurm uses ids again. As in `jobwatt job`, runs from before a pause of a week belong to another job.
const lastActive = `max(${searched.lastActive()})`;
const silentWeeks = `vector(time()) unless on () count_over_time(${job.series("jobwatt_job_start_time_seconds")}[7d])`;
// The elements of an array may wait for longer than that.
const isOneJob = `count(group by (${JOB}) (${searched.firstStart()})) == 1`;
const lastSilentWeek = `max_over_time((${silentWeeks} and vector(time()) < $last_active)[90d:6h]) and ${isOneJob}`;
const starts = `${searched.firstStart()} or ${withLabel(`${searched.highest("jobwatt_job_start_time_seconds")}`, "which", "last")}`;
const firstStart = `min((${starts}) > on () group_left () ((${lastSilentWeek}) - 86400 or vector(0)))`;

const running = `topk(50, sum by (${JOB}) (${select(JOB_POWER)}) > 0)`;

const variables = [
  textBox(
    "job_id",
    "Job id",
    "As in sacct: 123, 123_4 or 123+1. The id of an array or a heterogeneous job means all its parts.",
  ),
  hiddenText("base_id", "The 123 of 123_4, or 0 without an id.", typedBaseId("job_id")),
  hiddenJobIds("raw_ids", "The jobs that the id means.", typedRawIds("job_id", SEARCHED)),
  hiddenJobIds(
    "listed_ids",
    "Those jobs, or without an id the running jobs that draw the most.",
    `${typedRawIds("job_id", SEARCHED)} or ${running} and on () ${NO_ID}`,
  ),
  hiddenNumber("last_active", "The Unix time at which the job last ran.", `${lastActive} or vector(time())`),
  hiddenNumber(
    "age",
    "Seconds from before the job's first start to the end of the time range.",
    `time() - ${firstStart} + 120 or vector($__range_s)`,
  ),
  hiddenNumber(
    "step",
    "Seconds between the moments at which the job's runs are examined.",
    "clamp_min(vector(($last_active - time() + $age) / 200), 15)",
  ),
  hiddenNumber(
    "until",
    "The last of those moments, when all final values have been scraped.",
    "vector($last_active + 120 + $step)",
  ),
  hiddenNumber(
    "length",
    "Seconds from the first of those moments to the last.",
    "clamp_min(vector($until - time() + $age), 60)",
  ),
  hiddenJobIds(
    "requeued_ids",
    "The jobs that ran more than once on one node.",
    new JobTotals(wholeJob("listed_ids")).requeuedJobs(),
  ),
];

/** A stat that shows a dash, and not "unknown", while no id is entered. */
function figure(title: string, description: string, query: string, format: Format, warnBelow?: number): PanelJson {
  const mappings: Format["mappings"] = [{ type: "value", options: { "-1": { text: "–", color: "text" } } }];
  return stat(title, description, `${query} or ${NO_ID} - 1`, { ...format, mappings }, { warnBelow });
}

const kwh = (joules: string): string => `${joules} / ${JOULES_IN_A_KWH}`;
const cpuHours = (level: string, by = ""): string => `${job.total(`jobwatt_${level}_cpu_seconds_total`, by)} / 3600`;
const gpuEnergy = (level: string, by = ""): string => kwh(job.total(`jobwatt_${level}_gpu_energy_joules_total`, by));
const NONE_MEASURED = { noValue: "none measured" };

const slurmNodes = job.bySlurm("jobwatt_slurm_job_nodes");
const reportingNodes = `count by (${JOB}) (group by (${JOB_ON_NODE}) (${job.highest("jobwatt_job_(gpu_)?energy_joules_total")}))`;
// A job that was requeued to other nodes has more nodes than Slurm gave any one run.
const nodesCovered = ratio(
  `sum(${reportingNodes} < ${slurmNodes} or ${slurmNodes} and ${reportingNodes} or 0 * ${slurmNodes})`,
  `sum(${slurmNodes})`,
);

function timeCovered(by = ""): string {
  const elapsed = job.elapsedOnEachNode();
  const unmeasured = `max by (${JOB_ON_NODE}) (${job.highest("jobwatt_job_unmeasured_seconds_total", 'meter=~"rapl|gpu"')})`;
  return `clamp_min(1 - ${ratio(`sum by (${by}) (${unmeasured} or 0 * ${elapsed})`, `sum by (${by}) (${elapsed})`)}, 0)`;
}

/** The nodes on which a time is long enough for `jobwatt job` to warn of it. */
function onNodesWhereItMatters(seconds: string): string {
  const elapsed = `sum by (${JOB_ON_NODE}) (${job.highest("jobwatt_job_elapsed_seconds_total")})`;
  return `max by (${JOB_ON_NODE}) (${seconds}) > clamp_min(0.001 * ${elapsed}, 5)`;
}

const onNodes = job.highest("jobwatt_job_cpus");
const doubts = {
  "several users had this id": `count(group by (slurm_user) (${job.highest("jobwatt_slurm_job_info")})) > 1`,
  "nodes are missing": `${nodesCovered} < 1`,
  "a node has no RAPL energy": `${onNodes} unless on (${JOB_ON_NODE}) ${job.highest("jobwatt_job_energy_joules_total")}`,
  "time is unmeasured": onNodesWhereItMatters(job.highest("jobwatt_job_unmeasured_seconds_total", 'meter=~"rapl|gpu"')),
  // A node that failed, or was powered down before its last scrape, never published the job's end.
  "a node's end is missing": `${onNodes} unless ${job.highest("jobwatt_job_end_time_seconds")} unless ${job.series("jobwatt_job_cpus")}`,
  "shares are estimated": onNodesWhereItMatters(job.highest("jobwatt_job_estimated_seconds_total")),
  "Slurm's nodes are not known": `${onNodes} unless on (${JOB}) ${slurmNodes}`,
  none: onNodes,
  "–": NO_ID,
};
const ranked = Object.entries(doubts).map(([doubt, query], rank) =>
  withLabel(`${100 - rank} * group(${query})`, "doubt", doubt),
);

const gpusUsed = `sum by (${JOB}) (${job.highest("jobwatt_job_gpus_used")})`;
// Runs on different nodes must not be added up, so each node counts as a share of one run.
const reportingInOneRun = `clamp_max(${slurmNodes} / ${reportingNodes}, 1)`;

const summary: Line[] = [
  [
    jobTable(
      "Jobs",
      "The job or the parts of the array. Without an id, the 50 running jobs that draw the most. Click a job to see it at its own times.",
      {
        scope: wholeJob("listed_ids"),
        height: 6,
        whenEmpty: "No such job was reported in the time range or in the 90 days before it",
      },
    ),
  ],
  [
    figure(
      "Energy",
      "Processors, memory and GPUs on all the job's nodes, from its first start. Not the energy at the wall.",
      kwh(job.energy()),
      KWH,
    ),
    figure("On GPUs", "The part of the energy that GPUs used.", gpuEnergy("job"), { ...KWH, ...NONE_MEASURED }),
    figure(
      "Average power",
      "Energy over the time for which it was measured, for all nodes together.",
      job.averagePower(job.elapsed()),
      WATTS,
    ),
    figure("Elapsed", "The time in which the job ran, without its waits between runs.", job.elapsed(), {
      unit: "dthms",
    }),
    figure("CPU time", "User and system time on all nodes.", cpuHours("job"), CPU_HOURS),
    figure(
      "CPU efficiency",
      "CPU time over the CPUs held times the time for which they were held. A hardware thread counts as a CPU.",
      job.cpuEfficiency(),
      PERCENT,
    ),
    figure(
      "Average clock",
      "The clock rate while the job ran, weighted by its CPU time.",
      job.averageClock("job"),
      HERTZ,
    ),
    stat(
      "Doubts",
      "The first reason why the totals may be wrong. `jobwatt job` gives them all.",
      `topk(1, ${ranked.join(" or ")})`,
      TEXT,
      { text: "{{doubt}}" },
    ),
  ],
  [
    figure(
      "Memory",
      "The peak of main memory, without the page cache, on the node that came closest to its limit.",
      job.memoryPeak(),
      BYTES,
    ),
    figure(
      "Memory of limit",
      "That peak as a share of what the job was allowed there. The limit needs ConstrainRAMSpace=yes.",
      job.memoryShare(),
      PERCENT,
    ),
    figure("GPUs held", "The GPUs or MIG instances that Slurm gave the job.", `sum(${job.gpusHeld()})`, {
      ...COUNT,
      noValue: "none known",
    }),
    figure(
      "GPUs used",
      "The GPUs on which the job had a process. For runs on different nodes, the mean.",
      `sum(${gpusUsed} * ${reportingInOneRun} or ${gpusUsed})`,
      { ...COUNT, noValue: "none seen" },
    ),
    figure(
      "GPU memory",
      "The most that the job had on one node's GPUs together.",
      `max(${job.highest("jobwatt_job_gpu_memory_peak_bytes")})`,
      { ...BYTES, ...NONE_MEASURED },
    ),
    figure(
      "Whole node, estimated",
      "The job's share of the meters of those nodes that have one, such as a BMC. It contains the job's energy there, and leaves out the other nodes. The table of nodes shows which they are.",
      kwh(job.total("jobwatt_job_platform_estimate_joules_total")),
      { ...KWH, ...NONE_MEASURED },
    ),
    figure(
      "Nodes covered",
      "The share of the job's nodes that reported energy. Under 100%, the totals are too low.",
      nodesCovered,
      PERCENT,
      0.999,
    ),
    figure(
      "Time covered",
      "The share of the time in which neither RAPL nor a GPU went unmeasured.",
      timeCovered(),
      PERCENT,
      0.99,
    ),
  ],
];

const inWindow = (name: string, by: string): string =>
  `sum by (${by}) (increase(${job.series(name)}[$__rate_interval]))`;

/** The CPU seconds that the job held on each node, in the same window as the CPU time that is divided by them. */
function heldInWindow(): string {
  const unconfined = job.series("jobwatt_job_estimated_seconds_total", 'reason="unconfined"');
  const bySlurm = (name: string): string => `max by (${JOB}) (${job.series(name)})`;
  const cpusOnEachNode = `(${bySlurm("jobwatt_slurm_job_cpus")} / ${bySlurm("jobwatt_slurm_job_nodes")})`;
  const confined = `${inWindow("jobwatt_job_allocated_cpu_seconds_total", JOB_ON_NODE)} unless on (${JOB_ON_NODE}) ${unconfined}`;
  return `(${confined} or ${inWindow("jobwatt_job_elapsed_seconds_total", JOB_ON_NODE)} * on (${JOB}) group_left () ${cpusOnEachNode})`;
}

// An ended job stays in the metrics for some minutes, which would draw a long line at 0.
const whileRunning = (series: string): string =>
  `${series} and on (${JOB_ON_NODE}) ${job.series("jobwatt_job_cpus")} > 0`;
const STEP = "slurm_step_id";
const EFFICIENCY_AXIS = { axisSoftMax: 1 };

const steps: Line[] = [
  "By step",
  [
    graph(
      "Power by step",
      'Processors, memory and GPUs on all nodes. The step "other" is the steps that were too short or too many for a series of their own.',
      { "step {{slurm_step_id}}": `sum by (${STEP}) (${whileRunning(job.series(STEP_POWER))})` },
      WATTS,
      { stacked: true },
    ),
    graph(
      "CPU efficiency by step",
      "The share of the job's CPUs that each step keeps busy.",
      {
        "step {{slurm_step_id}}": `${inWindow("jobwatt_step_cpu_seconds_total", STEP)} / on () group_left () (sum(${heldInWindow()}) > 0)`,
      },
      { unit: "percentunit" },
      EFFICIENCY_AXIS,
    ),
    graph(
      "Clock by step",
      "The mean over the step's nodes.",
      {
        "step {{slurm_step_id}}": `avg by (${STEP}) (${job.series("jobwatt_step_cpu_frequency_hertz")} unless ${job.series("jobwatt_step_power_watts")} == 0)`,
      },
      { unit: "hertz" },
    ),
  ],
];

const stepTable = table("Steps", "Each step's totals over all nodes and runs.", {
  rows: `group by (${STEP}) (${job.highest("jobwatt_step_(energy_joules|gpu_energy_joules|cpu_seconds)_total")})`,
  columns: [
    { title: "Step", label: STEP },
    { title: "Energy", query: kwh(job.total(STEP_ENERGY, STEP)), format: KWH },
    { title: "On GPUs", query: gpuEnergy("step", STEP), format: { ...KWH, noValue: "–" } },
    { title: "CPU time", query: cpuHours("step", STEP), format: CPU_HOURS },
    { title: "Average clock", query: job.averageClock("step", STEP), format: HERTZ },
  ],
  sortBy: "Step",
  whenEmpty: "No steps",
});

/** Sums by slurm_node series that have only job and instance. `at` is where in time the names are looked up. */
function byNodeName(series: string, at = ""): string {
  const ever = (selector: string): string => `max_over_time(${selector}[${job.scope.window}]${at})`;
  const names = `${ever(select("jobwatt_node_info"))} == 1 and on (${NODE}) ${ever(job.series("jobwatt_job_cpus"))}`;
  return `sum by (slurm_node) ((${series}) * on (${NODE}) group_left (slurm_node) topk by (${NODE}) (1, ${names}))`;
}

// Looking every node's name up at each point of a graph would take seconds.
const byName = (series: string): string => byNodeName(series, " @ end()");
const onEachNode = (query: string): string => byNodeName(query);

const nodes: Line[] = [
  "By node",
  [
    graph(
      "Power by node",
      "The job's share of each node's processors, memory and GPUs.",
      { "{{slurm_node}}": byName(`sum by (${NODE}) (${whileRunning(job.series(JOB_POWER))})`) },
      WATTS,
    ),
    graph(
      "CPU efficiency by node",
      "The share of its CPUs there that the job keeps busy. A node far from the others shows an imbalance.",
      {
        "{{slurm_node}}": byName(
          ratio(inWindow("jobwatt_job_cpu_seconds_total", NODE), `sum by (${NODE}) (${heldInWindow()})`),
        ),
      },
      { unit: "percentunit" },
      EFFICIENCY_AXIS,
    ),
    graph(
      "Clock by node",
      "A node that stays under the others may be throttled.",
      { "{{slurm_node}}": byName(`avg by (${NODE}) (${whileRunning(job.series("jobwatt_job_cpu_frequency_hertz"))})`) },
      { unit: "hertz" },
    ),
  ],
  [
    table("Nodes", "The job's totals on each node.", {
      rows: onEachNode(`group by (${NODE}) (${job.highest("jobwatt_job_start_time_seconds")})`),
      columns: [
        { title: "Node", label: "slurm_node", link: NODE_LINK },
        { title: "Energy", query: kwh(onEachNode(job.energy(NODE))), format: KWH },
        { title: "On GPUs", query: onEachNode(gpuEnergy("job", NODE)), format: { ...KWH, noValue: "–" } },
        {
          title: "Whole node, estimated",
          query: kwh(onEachNode(job.total("jobwatt_job_platform_estimate_joules_total", NODE))),
          format: { ...KWH, noValue: "–" },
        },
        { title: "CPU time", query: onEachNode(cpuHours("job", NODE)), format: CPU_HOURS },
        { title: "CPU efficiency", query: onEachNode(job.cpuEfficiency(NODE)), format: PERCENT },
        { title: "Average clock", query: onEachNode(job.averageClock("job", NODE)), format: HERTZ },
        { title: "Memory", query: onEachNode(job.memoryPeak(NODE)), format: BYTES },
        { title: "Time covered", query: onEachNode(timeCovered(NODE)), format: PERCENT },
      ],
      sortBy: "Node",
      whenEmpty: "No node reported the job",
    }),
  ],
];

const resources: Line[] = [
  "Memory and GPUs",
  [
    graph(
      "Peak memory so far",
      "The most main memory that the job has used on any one node, without the page cache, and the highest limit.",
      {
        peak: `max(${whileRunning(job.series("jobwatt_job_memory_peak_bytes"))})`,
        limit: `max(${whileRunning(job.series("jobwatt_job_memory_limit_bytes"))})`,
      },
      { unit: "bytes" },
    ),
    graph(
      "GPU power by step",
      "The GPUs' part of the power above. Between steps the job alone pays for the GPUs that it holds.",
      { "step {{slurm_step_id}}": `sum by (${STEP}) (${whileRunning(job.series("jobwatt_step_gpu_power_watts"))})` },
      { ...WATTS, ...NONE_MEASURED },
      { stacked: true },
    ),
    graph(
      "Busy GPUs",
      "The job's share of the time in which its GPUs were busy, added up over them. Not every driver gives it.",
      {
        busy: `sum(${ratio(inWindow("jobwatt_job_gpu_busy_seconds_total", JOB_ON_NODE), inWindow("jobwatt_job_elapsed_seconds_total", JOB_ON_NODE))})`,
        held: `sum(${whileRunning(job.series("jobwatt_job_gpus_held"))}) > 0`,
      },
      { ...NUMBER, ...NONE_MEASURED },
      { axisSoftMax: 1 },
    ),
  ],
];

export const jobDashboard = dashboard("job", {
  description: "What one Slurm job or array cost, by step and by node, whether it runs or has ended.",
  range: "3h",
  variables,
  lines: [...summary, ...steps, [stepTable], ...nodes, ...resources],
});
