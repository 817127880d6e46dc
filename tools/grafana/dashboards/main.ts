// Writes the dashboards and the rules that are generated. With --check, it fails if a committed file differs.

import { readFileSync, writeFileSync } from "node:fs";

import { clusterDashboard } from "./cluster.ts";
import { jobDashboard } from "./job.ts";
import { nodeDashboard } from "./node.ts";
import { POWER_RULES, USAGE_RULES } from "./owner-rules.ts";
import { userDashboard } from "./user.ts";

const json = (dashboard: object): string => `${JSON.stringify(dashboard, null, 2)}\n`;

const files = {
  "dashboards/cluster.json": json(clusterDashboard),
  "dashboards/node.json": json(nodeDashboard),
  "dashboards/job.json": json(jobDashboard),
  "dashboards/user.json": json(userDashboard),
  "alerts/power.rules.yml": POWER_RULES,
  "alerts/usage.rules.yml": USAGE_RULES,
};

for (const [path, text] of Object.entries(files)) {
  // npm runs this in tools/grafana.
  const file = `../../${path}`;
  if (!process.argv.includes("--check")) {
    writeFileSync(file, text);
  } else if (readFileSync(file, "utf8") !== text) {
    console.error(
      `${path} is not what its source gives. Change the source, and run \`npm run dashboards\` in tools/grafana.`,
    );
    process.exitCode = 1;
  }
}
