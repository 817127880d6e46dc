// The dashboard for a user or an account.

import { type Line, dashboard } from "./dashboard.ts";
import { LISTED_JOBS, jobTable, overTimeRange } from "./job-table.ts";
import { ownerTable } from "./owner-table.ts";
import { CPU_HOURS, GPU_HOURS, KWH, PERCENT, WATTS, graph, stat } from "./panels.ts";
import { JobTotals } from "./queries/job-totals.ts";
import { JOB, JOULES_IN_A_KWH, select } from "./queries/promql.ts";
import { typedNumber } from "./queries/typed-text.ts";
import { TIME_RECORDED, Usage } from "./queries/usage.ts";
import { chooseAny, hiddenJobIds, hiddenText, idMatcher, textBox } from "./variables.ts";

const ACCOUNT = 'slurm_account=~"$account"';
const OWNERS = [ACCOUNT, 'slurm_user=~"$user"'];
const ENERGY = "association:jobwatt_job_energy_joules:increase4m";

const usage = new Usage(OWNERS);
const scope = overTimeRange([idMatcher("listed_ids")]);
const timesListed = `count_over_time(${select("jobwatt_slurm_job_info", ...OWNERS)}[$__range])`;

const variables = [
  chooseAny("account", "Account", select(ENERGY), "slurm_account"),
  chooseAny("user", "User", select(ENERGY, ACCOUNT), "slurm_user"),
  textBox("price", "Price per kWh", "A number such as 0.25, in any currency."),
  textBox("carbon", "g CO2e per kWh", "The carbon intensity of the site's electricity."),
  textBox("pue", "PUE", "The site's energy, cooling included, divided by that of its computers.", "1"),
  ...["price", "carbon", "pue"].map((name) =>
    hiddenText(`${name}_number`, `The number in $${name}, or NaN.`, typedNumber(name)),
  ),
  hiddenJobIds(
    "listed_ids",
    "The jobs that ran longest in the time range.",
    `topk(${LISTED_JOBS}, sum by (${JOB}) (${timesListed}))`,
  ),
  hiddenJobIds(
    "requeued_ids",
    "Those of them that ran more than once on one node.",
    new JobTotals(scope).requeuedJobs(),
  ),
];

const kwh = `${usage.total("energy_joules")} / ${JOULES_IN_A_KWH}`;
// NaN fails every comparison, so a missing or impossible factor gives no figure.
const withFactor = (factor: string): string => `${kwh} * (vector($pue_number) >= 1) * (${factor})`;
const NO_GPUS = { noValue: "none measured" };

const lines: Line[] = [
  [
    stat(
      "Energy",
      "The jobs' processors, memory and GPUs in the time range, as of 1 to 5 minutes before its end. For a bill, use `jobwatt report`.",
      kwh,
      KWH,
    ),
    stat(
      "Cost",
      "Energy times PUE times the price, in the currency of the price.",
      withFactor("vector($price_number) > -1e9"),
      { unit: "none", decimals: 2, noValue: "needs a price" },
    ),
    stat("Carbon", "Energy times PUE times the carbon intensity, as CO2e.", withFactor("vector($carbon_number) >= 0"), {
      unit: "massg",
      noValue: "needs g/kWh",
    }),
    stat(
      "CPU efficiency",
      "CPU time over the CPUs held times the time for which they were held.",
      usage.cpuEfficiency(),
      PERCENT,
    ),
    stat("Unused CPUs", "CPUs that the jobs held and did not keep busy.", usage.unusedCpuHours(), CPU_HOURS),
    stat(
      "GPUs busy",
      "The share of the time for which the GPUs that the jobs held were busy, where the driver says.",
      usage.gpuBusyShare(),
      { ...PERCENT, ...NO_GPUS },
    ),
    stat("Idle GPUs", "GPUs that the jobs held and did not keep busy, where the driver says.", usage.idleGpuHours(), {
      ...GPU_HOURS,
      ...NO_GPUS,
    }),
    stat(
      "Time covered",
      "The share of the time range for which the recording rules ran. Under 100%, the totals are too low.",
      TIME_RECORDED,
      PERCENT,
      { warnBelow: 0.99 },
    ),
  ],
  [
    graph(
      "Power of the ten largest users",
      "Their jobs' processors, memory and GPUs.",
      { "{{slurm_user}}": usage.powerOfLargest("slurm_user") },
      WATTS,
      { stacked: true },
    ),
    ownerTable("user", usage),
  ],
  "Jobs",
  [
    jobTable(
      "Jobs",
      `The ${LISTED_JOBS} jobs that ran longest in the time range. Each job's figures count from its start.`,
      {
        scope,
        height: 14,
        whenEmpty: "The cluster role listed no job of theirs in the time range",
      },
    ),
  ],
];

export const userDashboard = dashboard("user", {
  description: "The energy, cost, carbon and waste of a user's or an account's jobs.",
  range: "7d",
  variables,
  lines,
});
