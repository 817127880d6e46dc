// The Cluster dashboard. Its graphs read recorded series, because the nodes' own would take seconds.

import { type Line, dashboard } from "./dashboard.ts";
import { JOB_COLUMNS, overTimeRange } from "./job-table.ts";
import { NODE_LINK } from "./links.ts";
import { ownerTable } from "./owner-table.ts";
import {
  CONSUMER_COLOURS,
  COUNT,
  KWH,
  type Lines,
  NUMBER,
  PERCENT,
  TEXT,
  TIME,
  WATTS,
  colours,
  graph,
  stat,
  table,
} from "./panels.ts";
import { JobLinks } from "./queries/job-links.ts";
import { JOB, JOB_POWER, JOULES_IN_A_KWH, METER_ENERGY, ratio, select, withLabel } from "./queries/promql.ts";
import { OWNERS_POWER, Usage } from "./queries/usage.ts";
import { hiddenJobIds, idMatcher } from "./variables.ts";

const usage = new Usage();
const STACKED = { stacked: true };
const BY_CONSUMER = { stacked: true, overrides: CONSUMER_COLOURS };
const NONE_MEASURED = { ...WATTS, noValue: "none measured" };

const nodesIn = (conditions: string): string =>
  `sum(${select("condition:jobwatt_nodes:count", `condition=~"${conditions}"`)}) or 0 * sum(${select("condition:jobwatt_nodes:count")})`;
const inUse = (kind: string, use: string): string => `sum(${select(`use:jobwatt_${kind}:sum`, `use="${use}"`)})`;

const summary: Line = [
  stat(
    "Power",
    "Processors, memory and GPUs of all nodes that report. Not the power at the wall.",
    `sum(${select("cluster:jobwatt_(gpu_)?power_watts:sum")})`,
    WATTS,
  ),
  stat(
    "Energy",
    "Processors, memory and GPUs of all nodes, over the time range.",
    `sum(increase(${select(METER_ENERGY)}[$__range])) / ${JOULES_IN_A_KWH}`,
    KWH,
  ),
  stat(
    "Running jobs",
    "Jobs that hold CPUs on a node that reports.",
    `count(group by (${JOB}) (${select("jobwatt_job_cpus")} > 0)) or 0 * count(${select("jobwatt_node_info")}) unless count(${select("jobwatt_withheld_info", 'data="jobs"')})`,
    COUNT,
  ),
  stat(
    "CPUs held",
    "The share of the CPUs, on the nodes that are on, that jobs hold.",
    ratio(inUse("cpus", "held"), inUse("cpus", "on")),
    PERCENT,
  ),
  stat(
    "CPUs busy",
    "The share of the CPUs, on the nodes that are on, that is busy.",
    ratio(inUse("cpus", "busy"), inUse("cpus", "on")),
    PERCENT,
  ),
  stat("Nodes asleep", "Powered down, or on their way down or up.", nodesIn(".*asleep"), COUNT),
  stat("Nodes drained or down", "Nodes that cannot take jobs until someone acts.", nodesIn("down|drained.*"), COUNT),
  stat(
    "Age of Slurm's answer",
    "Time since the cluster role last read the controller.",
    `clamp_min(time() - max(${select("jobwatt_slurm_last_poll_time_seconds")}), 0)`,
    { unit: "s", decimals: 0 },
  ),
];

const byConsumer = (name: string): Lines => ({
  "{{consumer}}": `sum by (consumer) (${select(`consumer:jobwatt_${name}_joules:rate5m`)})`,
});
const byUse = (kind: string): Lines => Object.fromEntries(["on", "held", "busy"].map((use) => [use, inUse(kind, use)]));
const BY_USE = { axisSoftMax: 1, overrides: colours({ on: "#6b7280", held: "blue", busy: "green" }) };

const power: Line[] = [
  "Power and energy",
  [
    graph(
      "Power by consumer",
      "Jobs, work outside Slurm (system), CPUs and GPUs that no job holds (unallocated), and what fits no job (unidentified), as means over 5 minutes. They add up to the meters.",
      byConsumer("(gpu_)?energy"),
      WATTS,
      BY_CONSUMER,
    ),
    ownerTable("account", usage),
  ],
  [
    graph(
      "Power of the ten largest accounts",
      `Their jobs' processors, memory and GPUs. "(unknown)" is jobs that the cluster role did not list.`,
      { "{{slurm_account}}": usage.powerOfLargest("slurm_account") },
      WATTS,
      STACKED,
    ),
    graph(
      "Power by partition",
      "The jobs' processors, memory and GPUs.",
      { "{{slurm_partition}}": `sum by (slurm_partition) (${select(OWNERS_POWER)}) > 0` },
      WATTS,
      STACKED,
    ),
    graph(
      "Power of the ten largest users",
      "Their jobs' processors, memory and GPUs.",
      { "{{slurm_user}}": usage.powerOfLargest("slurm_user") },
      WATTS,
      STACKED,
    ),
  ],
  "Utilisation",
  [
    graph(
      "CPUs",
      "The CPUs of the nodes that are on, those that jobs hold, and those that are busy. A hardware thread counts as a CPU.",
      byUse("cpus"),
      NUMBER,
      BY_USE,
    ),
    graph(
      "GPUs",
      "The GPUs of the nodes that are on, those that Slurm has given to jobs, and those that jobs keep busy. Slurm counts each MIG instance as a GPU.",
      byUse("gpus"),
      { ...NUMBER, noValue: "none measured" },
      BY_USE,
    ),
  ],
  "GPUs and whole-node meters, where there are any",
  [
    graph(
      "GPU power by consumer",
      "The GPUs' part of the power above.",
      byConsumer("gpu_energy"),
      NONE_MEASURED,
      BY_CONSUMER,
    ),
    graph(
      "GPU power by account",
      "The GPUs' part of the jobs' power.",
      {
        "{{slurm_account}}": `sum by (slurm_account) (${select("slurm_account:jobwatt_job_gpu_power_watts:sum")}) > 0`,
      },
      NONE_MEASURED,
      STACKED,
    ),
    graph(
      "Whole nodes",
      "The nodes that have a meter of their own, which contains their processors and GPUs. The split is an estimate.",
      byConsumer("platform_estimate"),
      NONE_MEASURED,
      BY_CONSUMER,
    ),
  ],
];

const CONDITION_COLOURS = colours({
  allocated: "blue",
  mixed: "super-light-blue",
  idle: "green",
  asleep: "#6b7280",
  draining: "yellow",
  drained: "orange",
  "drained, asleep": "#8d5524",
  "not responding": "purple",
  down: "red",
});
const outOfService = `group by (slurm_node, condition) (${select("slurm_node:jobwatt_condition:info", 'condition=~"down|drain.*"')})`;
const reasons = `topk by (slurm_node) (1, ${select("slurm_node:jobwatt_reason:info")})`;

const nodes: Line[] = [
  "Nodes",
  [
    graph(
      "Node states",
      "Each node counts once, as the first of these that holds: down, drained, draining, asleep, not responding, or its base state in Slurm.",
      { "{{condition}}": `sum by (condition) (${select("condition:jobwatt_nodes:count")})` },
      COUNT,
      { stacked: true, overrides: CONDITION_COLOURS },
    ),
    table("Drained, draining and down nodes", "With Slurm's reason, and when the drain began.", {
      rows: `${outOfService} * on (slurm_node) group_left (reason) ${reasons} or on (slurm_node) ${outOfService}`,
      columns: [
        { title: "Node", label: "slurm_node", link: NODE_LINK },
        { title: "State", label: "condition", width: 130 },
        { title: "Reason", label: "reason", format: { ...TEXT, noValue: "none" }, width: 280 },
        {
          title: "Drain began",
          query: `1000 * min by (slurm_node) (${select("jobwatt_slurm_node_drain_start_time_seconds")}) and on (slurm_node) ${outOfService}`,
          format: { ...TIME, noValue: "–" },
          width: 165,
        },
      ],
      sortBy: "Node",
      whenEmpty: "None reported",
    }),
  ],
];

const heldCpus = (...matchers: string[]): string => `sum by (${JOB}) (${select("jobwatt_job_cpus", ...matchers)} > 0)`;
const jobPower = (...matchers: string[]): string => `sum by (${JOB}) (${select(JOB_POWER, ...matchers)})`;
const unusedCpus = (...matchers: string[]): string =>
  `sum by (${JOB}) (${select("slurm_job_id:jobwatt_unused_cpus:top50", ...matchers)})`;

// The ids are looked up once, so that each table's queries read only those jobs' series.
const variables = [
  hiddenJobIds("wasteful_ids", "The running jobs with the most unused CPUs.", `${unusedCpus()} and ${heldCpus()}`),
  hiddenJobIds("largest_ids", "The running jobs that draw the most.", `topk(50, ${jobPower()} > 0)`),
];
const [WASTEFUL, LARGEST] = [idMatcher("wasteful_ids"), idMatcher("largest_ids")];
const runningJobs = (ids: string): string =>
  `${new JobLinks(overTimeRange([ids])).labelled()} and on (${JOB}) ${heldCpus(ids)}`;
const whileRunning = (query: string, ids: string): string => `${query} and ${heldCpus(ids)}`;
// A node takes a job without a cpuset to hold all of its CPUs, so Slurm's number counts for such a job.
const unconfined = select("jobwatt_job_estimated_seconds_total", WASTEFUL, 'reason="unconfined"');
const held = `${heldCpus(WASTEFUL)} unless on (${JOB}) ${unconfined} or max by (${JOB}) (${select("jobwatt_slurm_job_cpus", WASTEFUL)})`;
const efficiency = `clamp_min(1 - ${unusedCpus(WASTEFUL)} / (${held}), 0)`;

const jobs: Line[] = [
  "Running jobs",
  [
    table(
      "Jobs that hold CPUs without using them",
      "The 50 jobs with the most unused CPUs, of those that kept under a quarter busy for 4 minutes, as of up to 4 minutes ago. A job that holds a GPU is left out, unless the driver says that the GPU idles too.",
      {
        rows: runningJobs(WASTEFUL),
        columns: [
          ...JOB_COLUMNS,
          { title: "Unused CPUs", query: whileRunning(unusedCpus(WASTEFUL), WASTEFUL), format: COUNT, width: 130 },
          { title: "CPU efficiency", query: whileRunning(efficiency, WASTEFUL), format: PERCENT, width: 125 },
          { title: "Power", query: whileRunning(jobPower(WASTEFUL), WASTEFUL), format: WATTS },
        ],
        sortBy: "Unused CPUs",
        descending: true,
        whenEmpty: "None reported",
      },
    ),
    table("Jobs that draw the most", "The 50 largest by processors, memory and GPUs, over all their nodes.", {
      rows: runningJobs(LARGEST),
      columns: [
        ...JOB_COLUMNS,
        { title: "Power", query: whileRunning(jobPower(LARGEST), LARGEST), format: WATTS },
        {
          title: "On GPUs",
          query: whileRunning(`sum by (${JOB}) (${select("jobwatt_job_gpu_power_watts", LARGEST)})`, LARGEST),
          format: { ...WATTS, noValue: "–" },
          width: 90,
        },
      ],
      sortBy: "Power",
      descending: true,
      whenEmpty: "No running job is reported",
    }),
  ],
];

// The figures are taken at different moments, so they are compared as means over 10 minutes.
const mean = (name: string): string => `max by (slurm_node) (avg_over_time(${select(name)}[10m]) > 0)`;
const ours = mean("slurm_node:jobwatt_compared_power_watts:max");
const slurms = (name: string): string => mean(`jobwatt_slurm_node_${name}_watts`);
const distance = (name: string): string => withLabel(`abs(ln(${slurms(name)} / ${ours}))`, "figure", name);
const furthest = `topk(20, exp(max by (slurm_node) (${distance("power")} or ${distance("power_average")})))`;

const comparison: Line[] = [
  "Slurm's watts beside ours",
  [
    graph(
      "Nodes that have both figures",
      "Slurm may read the whole node from a BMC, and is then higher by fans, disks and power supplies. If it reads RAPL, it leaves out GPUs. It has no figure without an energy plugin.",
      {
        jobwatt: `sum(${select("cluster:jobwatt_compared_power_watts:sum")})`,
        "Slurm's CurrentWatts": `sum(${select("cluster:jobwatt_compared_slurm_power_watts:sum")})`,
        "Slurm's AveWatts": `sum(${select("cluster:jobwatt_compared_slurm_average_watts:sum")})`,
      },
      WATTS,
    ),
    table(
      "Where they differ most",
      "The 20 nodes on which one of Slurm's two figures is furthest from the power of the processors, memory and GPUs. All are means over 10 minutes, and the ratio is the larger figure over the smaller.",
      {
        rows: `group by (slurm_node) (${furthest})`,
        columns: [
          { title: "Node", label: "slurm_node", link: NODE_LINK },
          { title: "Ratio", query: furthest, format: { ...NUMBER, decimals: 2 } },
          { title: "jobwatt", query: `${ours} and ${furthest}`, format: WATTS },
          { title: "CurrentWatts", query: `${slurms("power")} and ${furthest}`, format: WATTS, width: 115 },
          { title: "AveWatts", query: `${slurms("power_average")} and ${furthest}`, format: WATTS, width: 95 },
        ],
        sortBy: "Ratio",
        descending: true,
        whenEmpty: "No node has both figures",
      },
    ),
  ],
];

const consumers = (...matchers: string[]): string =>
  `sum(${select("consumer:jobwatt_(gpu_)?energy_joules:rate5m", ...matchers)})`;

const quality: Line[] = [
  "Data quality",
  [
    graph(
      "Nodes with a gap in their figures",
      "Nodes on which a source fails, and nodes that Slurm says are up but that do not report.",
      {
        "{{source}} fails": `sum by (source) (${select("source:jobwatt_failing_nodes:sum")}) > 0`,
        "no exporter": `sum(${select("cluster:jobwatt_silent_nodes:count")})`,
      },
      COUNT,
      { axisSoftMax: 4 },
    ),
    graph(
      "What is unknown",
      "The share of RAPL's and GPUs' time that was not measured, and of the energy that fits no job.",
      {
        "unmeasured time": `max(${select("cluster:jobwatt_unmeasured:ratio5m")})`,
        "unidentified energy": ratio(consumers('consumer="unidentified"'), consumers()),
      },
      { unit: "percentunit" },
      { axisSoftMax: 0.01 },
    ),
    graph(
      "Readings left out",
      "Readings a minute that failed a plausibility check.",
      { "{{check}}": `60 * sum by (check) (${select("check:jobwatt_implausible_readings:rate5m")})` },
      { unit: "cpm" },
      { axisSoftMax: 1 },
    ),
  ],
  [
    table("Firing alerts", "jobwatt's alerts, except the one that only marks a node as powered down.", {
      rows: `group by (alertname, severity, slurm_node) (${select("ALERTS", 'alertname=~"Jobwatt.*"', 'alertname!="JobwattNodePoweredDown"', 'alertstate="firing"')})`,
      columns: [
        { title: "Alert", label: "alertname" },
        { title: "Severity", label: "severity" },
        { title: "Node", label: "slurm_node", link: NODE_LINK, format: { ...TEXT, noValue: "–" } },
      ],
      sortBy: "Severity",
      whenEmpty: "None reported",
    }),
  ],
];

export const clusterDashboard = dashboard("cluster", {
  description: "Power, energy by account, utilisation, node states, waste and data quality of a Slurm cluster.",
  range: "6h",
  variables,
  lines: [summary, ...power, ...nodes, ...jobs, ...comparison, ...quality],
});
