// The columns that the dashboards' tables of jobs share.

import { ACCOUNT_LINK, JOB_LINK_IN_TABLE, USER_LINK } from "./links.ts";
import { COUNT, type Column, KWH, PERCENT, TEXT, TIME, table, withHeight } from "./panels.ts";
import { JobLinks } from "./queries/job-links.ts";
import { type JobScope, JobTotals } from "./queries/job-totals.ts";
import { JOB, JOULES_IN_A_KWH } from "./queries/promql.ts";
import type { PanelJson } from "./schema.ts";

/** With ids of eight digits, a query for this many jobs stays under the 16 KiB that VictoriaMetrics takes. */
export const LISTED_JOBS = 100;

/** These show the labels of `JobLinks.labelled`. */
export const JOB_COLUMNS: Column[] = [
  { title: "Job", label: "id", link: JOB_LINK_IN_TABLE, width: 130 },
  { title: "from", label: "from", isHidden: true },
  { title: "to", label: "to", isHidden: true },
  { title: "User", label: "slurm_user", link: USER_LINK },
  { title: "Account", label: "slurm_account", link: ACCOUNT_LINK },
  { title: "Partition", label: "slurm_partition" },
];

/** The scope of jobs of the dashboard's time range. Jobs that are chosen by id get their earlier runs too. */
export function overTimeRange(jobs: string[]): JobScope {
  // A requeued job waits for less than a week, and PromQL adds up the parts of a duration.
  const window = jobs.some((matcher) => matcher.startsWith(JOB)) ? "7d${__range_s}s" : "$__range";
  return { jobs, window, step: "$__interval", subquery: (inner) => `(${inner})[$__range:$__interval]` };
}

interface JobTableOptions {
  scope: JobScope;
  height: number;
  whenEmpty: string;
}

/** A table of jobs with their totals, and their use of CPUs, GPUs and memory. */
export function jobTable(title: string, description: string, { scope, height, whenEmpty }: JobTableOptions): PanelJson {
  const totals = new JobTotals(scope);
  const links = new JobLinks(scope);
  const isOfOneNode = scope.jobs.some((matcher) => !matcher.startsWith(JOB));
  const none = { noValue: "–" };
  const gpusHeld = isOfOneNode ? `sum by (${JOB}) (${totals.highest("jobwatt_job_gpus_held")}) > 0` : totals.gpusHeld();
  const columns: Column[] = [
    ...JOB_COLUMNS,
    { title: "Name", label: "slurm_job_name", format: { ...TEXT, ...none } },
    { title: "Started", query: `1000 * ${links.start()}`, format: TIME, width: 165 },
    { title: "Ended", query: `1000 * ${links.end()}`, format: { ...TIME, ...none }, width: 165 },
    { title: "Energy", query: `${totals.energy(JOB)} / ${JOULES_IN_A_KWH}`, format: KWH },
    { title: "CPU efficiency", query: totals.cpuEfficiency(JOB), format: PERCENT, width: 125 },
    { title: "GPUs held", query: gpusHeld, format: { ...COUNT, ...none }, width: 100 },
    { title: "GPUs busy", query: totals.gpuBusyShare(JOB), format: { ...PERCENT, ...none }, width: 100 },
    { title: "Memory of limit", query: totals.memoryShare(JOB), format: PERCENT, width: 135 },
  ];
  const panel = table(title, description, {
    rows: links.labelled(),
    columns,
    sortBy: "Energy",
    descending: true,
    whenEmpty,
  });
  // This sets $__interval, the step at which requeued jobs' counters are examined.
  return { ...withHeight(height, panel), maxDataPoints: 500 };
}
