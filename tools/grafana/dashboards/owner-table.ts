// The table of what each account or user used in the time range.

import { ACCOUNT_LINK, USER_LINK } from "./links.ts";
import { KWH, NUMBER, PERCENT, table } from "./panels.ts";
import { JOULES_IN_A_KWH } from "./queries/promql.ts";
import type { Usage } from "./queries/usage.ts";
import type { PanelJson } from "./schema.ts";

export function ownerTable(owner: "account" | "user", usage: Usage): PanelJson {
  const by = `slurm_${owner}`;
  const energy = usage.total("energy_joules", by);
  const description = `The jobs' processors, memory and GPUs in the time range, and what they held without using it. "(unknown)" is jobs that the cluster role did not list. For a bill, use \`jobwatt report\`.`;
  return table(`Energy by ${owner}`, description, {
    rows: `group by (${by}) (${energy} > 0 or ${usage.total("held_cpu_seconds", by)} > 0)`,
    columns: [
      owner === "account"
        ? { title: "Account", label: by, link: ACCOUNT_LINK }
        : { title: "User", label: by, link: USER_LINK },
      { title: "Energy", query: `${energy} / ${JOULES_IN_A_KWH}`, format: KWH },
      { title: "CPU efficiency", query: usage.cpuEfficiency(by), format: PERCENT, width: 125 },
      { title: "Unused CPU-hours", query: usage.unusedCpuHours(by), format: { ...NUMBER, decimals: 1 }, width: 150 },
      {
        title: "Idle GPU-hours",
        query: usage.idleGpuHours(by),
        format: { ...NUMBER, decimals: 1, noValue: "–" },
        width: 130,
      },
    ],
    sortBy: "Energy",
    descending: true,
    whenEmpty: "No job was reported in the time range",
  });
}
