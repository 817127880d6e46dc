// The columns that the dashboards' tables of jobs share.

import { ACCOUNT_LINK, JOB_LINK_IN_TABLE, USER_LINK } from "./links.ts";
import { COUNT, type Column, KWH, PERCENT, TEXT, TIME, table, withHeight } from "./panels.ts";
import { JobLinks } from "./queries/job-links.ts";
import { type JobScope, JobTotals } from "./queries/job-totals.ts";
import { JOB, JOULES_IN_A_KWH } from "./queries/promql.ts";
import type { PanelJson } from "./schema.ts";

/** These show the labels of `JobLinks.labelled`. */
export const JOB_COLUMNS: Column[] = [
  { title: "Job", label: "id", link: JOB_LINK_IN_TABLE, width: 130 },
  { title: "from", label: "from", isHidden: true },
  { title: "to", label: "to", isHidden: true },
  { title: "User", label: "slurm_user", link: USER_LINK },
  { title: "Account", label: "slurm_account", link: ACCOUNT_LINK },
  { title: "Partition", label: "slurm_partition" },
];

/** The scope of a table that lists jobs of the dashboard's time range. */
export function overTimeRange(jobs: string[]): JobScope {
  return { jobs, window: "$__range", step: "$__interval", subquery: (inner) => `(${inner})[$__range:$__interval]` };
}

interface JobTableOptions {
  scope: JobScope;
  /** A query for the jobs to list, if the scope has more. */
  only?: string;
  height: number;
  whenEmpty: string;
}

/** A table of jobs with their totals, and their use of CPUs, GPUs and memory. */
export function jobTable(
  title: string,
  description: string,
  { scope, only, height, whenEmpty }: JobTableOptions,
): PanelJson {
  const totals = new JobTotals(scope);
  const isId = (matcher: string): boolean => matcher.startsWith(JOB);
  const [ids, node] = [scope.jobs.filter(isId), scope.jobs.filter((matcher) => !isId(matcher))];
  const links = new JobLinks({ ids, node, window: scope.window });
  const jobs = only ?? links.start();
  const value = (query: string): { query: string } => ({ query: only ? `(${query}) and on (${JOB}) ${only}` : query });
  const none = { noValue: "–" };
  const gpusHeld =
    node.length > 0 ? `sum by (${JOB}) (${totals.highest("jobwatt_job_gpus_held")}) > 0` : totals.gpusHeld();
  const columns: Column[] = [
    ...JOB_COLUMNS,
    { title: "Name", label: "slurm_job_name", format: { ...TEXT, ...none } },
    { title: "Started", ...value(`1000 * ${links.start()}`), format: TIME, width: 165 },
    { title: "Ended", ...value(`1000 * ${links.end()}`), format: { ...TIME, ...none }, width: 165 },
    { title: "Energy", ...value(`${totals.energy(JOB)} / ${JOULES_IN_A_KWH}`), format: KWH },
    { title: "CPU efficiency", ...value(totals.cpuEfficiency(JOB)), format: PERCENT, width: 125 },
    { title: "GPUs held", ...value(gpusHeld), format: { ...COUNT, ...none }, width: 100 },
    { title: "GPUs busy", ...value(totals.gpuBusyShare(JOB)), format: { ...PERCENT, ...none }, width: 100 },
    { title: "Memory of limit", ...value(totals.memoryShare(JOB)), format: PERCENT, width: 135 },
  ];
  const panel = table(title, description, {
    rows: links.labelled(jobs),
    columns,
    sortBy: "Energy",
    descending: true,
    whenEmpty,
  });
  // This sets $__interval, the step at which requeued jobs' counters are examined.
  return { ...withHeight(height, panel), maxDataPoints: 500 };
}
