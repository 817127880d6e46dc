// The Node dashboard.

import { type Line, dashboard } from "./dashboard.ts";
import { LISTED_JOBS, jobTable, overTimeRange } from "./job-table.ts";
import { JOB_LINK_IN_GRAPH } from "./links.ts";
import {
  CONSUMER_COLOURS,
  HERTZ,
  KWH,
  type Lines,
  NUMBER,
  PERCENT,
  TEXT,
  WATTS,
  dashed,
  graph,
  stat,
  table,
  timeline,
} from "./panels.ts";
import { JobLinks } from "./queries/job-links.ts";
import { JobTotals } from "./queries/job-totals.ts";
import { JOB, JOB_ENERGY, JOULES_IN_A_KWH, METER_ENERGY, select } from "./queries/promql.ts";
import { chooseOne, hiddenJobIds, hiddenValues, idMatcher } from "./variables.ts";

const THIS_NODE = 'instance=~"$instance"';
const ofNode = (name: string, ...matchers: string[]): string => select(name, THIS_NODE, ...matchers);
const inSlurm = (name: string): string => select(name, 'slurm_node="$node"');
// VictoriaMetrics' rate() would give a job that ran for part of the window its full power, and overfill the stack.
const rateBy = (label: string, selector: string): string =>
  `sum by (${label}) (increase(${selector}[$__rate_interval])) * 1000 / $__rate_interval_ms`;

const onNode = overTimeRange([THIS_NODE]);
const listed = overTimeRange([THIS_NODE, idMatcher("listed_ids")]);
const highestByJob = (name: string): string => `sum by (${JOB}) (${new JobTotals(onNode).highest(name)})`;
const largest = `topk(${LISTED_JOBS}, ${highestByJob(JOB_ENERGY)} or 0 * ${highestByJob("jobwatt_job_cpus")})`;

const variables = [
  chooseOne("node", "Node", select("(jobwatt_node_info|slurm_node:jobwatt_state:info)"), "slurm_node"),
  hiddenValues("instance", "The node's exporter.", inSlurm("jobwatt_node_info"), "instance"),
  hiddenJobIds("listed_ids", "The jobs that used the most energy on the node.", largest),
  hiddenJobIds("requeued_ids", "Those of them that ran there more than once.", new JobTotals(listed).requeuedJobs()),
];

// A sum without a meter that has stopped would pass for the whole.
const withoutPower = (energy: string, power: string): string =>
  `count(${ofNode(energy)}) unless count(${ofNode(power)})`;
const incomplete = `${withoutPower("jobwatt_rapl_energy_joules_total", "jobwatt_node_power_watts")} or ${ofNode("jobwatt_gpu_energy_joules_total")} unless ${ofNode("jobwatt_gpu_power_watts")}`;
const power = `sum(${ofNode("jobwatt_(node|gpu)_power_watts")}) unless on () (${incomplete})`;

const summary: Line = [
  stat("Power", "Processors, memory and GPUs. Not the power at the wall.", power, WATTS),
  stat(
    "Energy",
    "Processors, memory and GPUs, over the time range.",
    `sum(increase(${ofNode(METER_ENERGY)}[$__range])) / ${JOULES_IN_A_KWH}`,
    KWH,
  ),
  stat(
    "Busy CPUs",
    "The share of the online CPUs that is busy.",
    `sum(rate(${ofNode("jobwatt_node_cpu_busy_seconds_total")}[$__rate_interval])) / sum(${ofNode("jobwatt_node_cpus")})`,
    PERCENT,
  ),
  stat("Clock", "The clock rate of the busy CPUs.", `max(${ofNode("jobwatt_node_cpu_frequency_hertz")})`, HERTZ),
  stat(
    "State in Slurm",
    "As the Cluster dashboard counts the node. Its base state and flags are further down.",
    inSlurm("slurm_node:jobwatt_condition:info"),
    TEXT,
    { text: "{{condition}}" },
  ),
  stat(
    "Processor",
    "The model that the node reports.",
    `max_over_time(${ofNode("jobwatt_node_info")}[$__range]) == 1`,
    TEXT,
    { text: "{{cpu_model}}" },
  ),
];

/** Gives each job's line the labels for its legend and its link. */
function linkedJobs(series: string): Lines {
  const links = new JobLinks(onNode, listed);
  return { "job {{id}}": `(${series}) * on (${JOB}) group_left (id, from, to) (${links.labelled()})` };
}

const BY_JOB = { link: JOB_LINK_IN_GRAPH };
const STACKED_BY_JOB = { ...BY_JOB, stacked: true, overrides: CONSUMER_COLOURS };

function powerByJob(nodeEnergy: string, jobEnergy: string): Lines {
  return {
    "{{consumer}}": rateBy("consumer", ofNode(nodeEnergy, 'consumer!="jobs"')),
    ...linkedJobs(`${rateBy(JOB, ofNode(jobEnergy))} > 0`),
  };
}

function againstRating(domain: string): Lines {
  const metrics = { socket: "power", rating: "tdp", cap: "power_limit", idle: "idle_power", floor: "floor" };
  return Object.fromEntries(
    Object.entries(metrics).map(([legend, name]) => [
      `${legend} {{package}}`,
      `max by (package) (${ofNode(`jobwatt_rapl_${name}_watts`, `domain="${domain}"`)})`,
    ]),
  );
}

const RATINGS =
  "Power by socket, with the rated power, the cap, the idle power (asleep) and the floor (awake without work) where they are known.";
const DASHED_RATINGS = { overrides: [dashed("/^(rating|cap|idle|floor) /")] };
const NONE_MEASURED = { ...WATTS, noValue: "none measured" };
const highest = (name: string): string => `max(${ofNode(name)})`;

const lines: Line[] = [
  summary,
  "Power",
  [
    graph(
      "Power by job",
      "Processors, memory and GPUs. A socket's energy is measured, and its split between jobs is a model. What no job used is at the bottom.",
      powerByJob("jobwatt_node_(gpu_)?energy_joules_total", JOB_ENERGY),
      WATTS,
      STACKED_BY_JOB,
    ),
  ],
  [
    graph(
      "Sockets against their rating",
      `${RATINGS} A rating is not a maximum.`,
      againstRating("package"),
      WATTS,
      DASHED_RATINGS,
    ),
    graph(
      "Memory against its rating",
      `${RATINGS} AMD processors have no memory meter.`,
      againstRating("dram"),
      NONE_MEASURED,
      DASHED_RATINGS,
    ),
  ],
  "GPUs and whole-node meters, where there are any",
  [
    graph(
      "GPUs",
      "Power by device.",
      { "{{gpu}}": `max by (gpu) (${ofNode("jobwatt_gpu_power_watts")})` },
      NONE_MEASURED,
    ),
    graph(
      "GPU power by job",
      "The GPUs' part of the power above. What no job holds is at the bottom.",
      powerByJob("jobwatt_node_gpu_energy_joules_total", "jobwatt_job_gpu_energy_joules_total"),
      NONE_MEASURED,
      STACKED_BY_JOB,
    ),
    graph(
      "Whole-node meters",
      "They overlap with each other, and most contain the processors, memory and GPUs.",
      {
        "{{meter}}": `max by (meter) (${ofNode("jobwatt_platform_power_watts")})`,
        "processors, memory and GPUs": power,
      },
      WATTS,
    ),
  ],
  "CPUs",
  [
    graph(
      "Clocks",
      "The clock rate while the node and each job were running, between the hardware's bounds. Some drivers leave boost out of the maximum.",
      {
        node: highest("jobwatt_node_cpu_frequency_hertz"),
        minimum: highest("jobwatt_node_cpu_frequency_min_hertz"),
        maximum: highest("jobwatt_node_cpu_frequency_max_hertz"),
        ...linkedJobs(
          `max by (${JOB}) (${ofNode("jobwatt_job_cpu_frequency_hertz")} unless ${ofNode("jobwatt_job_cpus")} == 0)`,
        ),
      },
      { unit: "hertz" },
      { ...BY_JOB, overrides: [dashed("/^(minimum|maximum)$/")] },
    ),
    graph(
      "Busy CPUs by job",
      "CPU seconds a second.",
      linkedJobs(`${rateBy(JOB, ofNode("jobwatt_job_cpu_seconds_total"))} > 0`),
      NUMBER,
      BY_JOB,
    ),
  ],
  "Jobs, Slurm and sources",
  [
    jobTable(
      "Jobs on this node",
      `The ${LISTED_JOBS} jobs of the time range that used the most energy here. The figures are this node's part, from each job's start.`,
      {
        scope: listed,
        height: 10,
        whenEmpty: "The node reported no job in the time range",
      },
    ),
  ],
  [
    table(
      "Sources",
      "How each figure is obtained, and whether that works. The node's status page says what to do if not.",
      {
        rows: `group by (source, method) (${ofNode("jobwatt_source_info")} == 1)`,
        columns: [
          { title: "Source", label: "source" },
          { title: "Method", label: "method" },
          {
            title: "Works",
            query: `min by (source) (${ofNode("jobwatt_source_up")})`,
            format: { unit: "bool_yes_no", noValue: "–" },
          },
        ],
        sortBy: "Source",
        whenEmpty: "The node does not report",
      },
    ),
    graph(
      "Slurm's watts beside ours",
      "Slurm may read the whole node from a BMC, and is then higher. If it reads RAPL, it leaves out GPUs. It has no figure without an energy plugin.",
      {
        jobwatt: power,
        "jobwatt's average, without GPUs": highest("jobwatt_node_power_average_watts"),
        "Slurm's CurrentWatts": `max(${inSlurm("jobwatt_slurm_node_power_watts")} > 0)`,
        "Slurm's AveWatts": `max(${inSlurm("jobwatt_slurm_node_power_average_watts")} > 0)`,
      },
      WATTS,
    ),
    timeline("State and flags in Slurm", "A bar for as long as the node had the state or flag.", {
      "{{state}}": inSlurm("slurm_node:jobwatt_state:info"),
      "{{flag}}": inSlurm("slurm_node:jobwatt_flag:info"),
    }),
  ],
];

export const nodeDashboard = dashboard("node", {
  description: "Power by job, sockets against their rating, and clock rates of one node.",
  range: "3h",
  variables,
  lines,
});
