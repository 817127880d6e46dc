// Lays panels out on Grafana's grid, and adds what every dashboard has.

import { DASHBOARDS, type DashboardName, dashboardUrl } from "./links.ts";
import type { DashboardJson, PanelJson, VariableJson } from "./schema.ts";
import { COMMON_VARIABLES } from "./variables.ts";

const GRID_COLUMNS = 24;
const HEIGHTS = { stat: 3, table: 8, timeseries: 8, "state-timeline": 8 };

/** A heading, or panels that stand side by side and share the width equally. */
export type Line = string | PanelJson[];

function layOut(lines: Line[]): DashboardJson["panels"] {
  const panels: DashboardJson["panels"] = [];
  let y = 0;
  for (const line of lines) {
    if (typeof line === "string") {
      const gridPos = { x: 0, y, w: GRID_COLUMNS, h: 1 };
      panels.push({ id: panels.length + 1, type: "row", title: line, collapsed: false, panels: [], gridPos });
      y += 1;
      continue;
    }
    const [w, h] = [
      GRID_COLUMNS / line.length,
      Math.max(...line.map((panel) => panel.gridPos?.h ?? HEIGHTS[panel.type])),
    ];
    for (const [index, panel] of line.entries()) {
      panels.push({ id: panels.length + 1, ...panel, gridPos: { x: index * w, y, w, h } });
    }
    y += h;
  }
  return panels;
}

interface DashboardOptions {
  description: string;
  /** The length of the time range with which it opens. */
  range: string;
  variables: VariableJson[];
  lines: Line[];
}

export function dashboard(
  name: DashboardName,
  { description, range, variables, lines }: DashboardOptions,
): DashboardJson {
  const others = (Object.keys(DASHBOARDS) as DashboardName[]).filter((other) => other !== name);
  return {
    uid: `jobwatt-${name}`,
    title: `jobwatt / ${DASHBOARDS[name]}`,
    description,
    tags: ["jobwatt"],
    editable: false,
    graphTooltip: 1,
    schemaVersion: 39,
    refresh: "1m",
    time: { from: `now-${range}`, to: "now" },
    timezone: "browser",
    links: others.map((other) => ({
      title: DASHBOARDS[other],
      type: "link",
      url: dashboardUrl(other),
      icon: "dashboard",
      tooltip: "",
      tags: [],
      asDropdown: false,
      targetBlank: false,
      includeVars: false,
      keepTime: true,
    })),
    templating: { list: [...COMMON_VARIABLES, ...variables] },
    panels: layOut(lines),
  };
}
