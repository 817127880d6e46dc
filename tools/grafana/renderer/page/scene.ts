// Turns a dashboard's JSON into the objects of @grafana/scenes, which run its variables, queries and transformations.

import { urlUtil } from "@grafana/data";
import {
  ConstantVariable,
  CustomVariable,
  DataSourceVariable,
  EmbeddedScene,
  QueryVariable,
  SceneDataTransformer,
  SceneFlexItem,
  SceneFlexLayout,
  sceneGraph,
  SceneQueryRunner,
  SceneRefreshPicker,
  SceneTimePicker,
  SceneTimeRange,
  SceneVariableSet,
  TextBoxVariable,
  VariableValueSelectors,
  VizPanel,
  type SceneObject,
  type SceneVariable,
} from "@grafana/scenes";
import { VariableHide, type VariableModel } from "@grafana/schema";

import type { ShownLink } from "../protocol.ts";
import type { DashboardJson, LinkJson, PanelJson } from "./dashboard-json.ts";
import { panelWidth } from "./grid.ts";

export interface PlacedPanel {
  json: PanelJson;
  /** The title of the row above the panel. */
  row: string | null;
  inCollapsedRow: boolean;
  viz: VizPanel;
  runner: SceneQueryRunner | undefined;
}

function buildVariable(json: VariableModel): SceneVariable {
  const { name, label, description, hide, skipUrlSync, current, regex = "" } = json;
  const common = { name, label, description, hide, skipUrlSync };
  // Grafana's editor saves a query as an object that has the text in its field `query`.
  const query = (typeof json.query === "object" ? (json.query.query as string) : json.query) ?? "";
  const choice = {
    ...common,
    value: current?.value ?? "",
    text: current?.text ?? "",
    isMulti: json.multi,
    includeAll: json.includeAll,
    defaultToAll: Boolean(json.includeAll),
    allValue: json.allValue || undefined,
    allowCustomValue: json.allowCustomValue,
  };
  switch (json.type) {
    case "constant":
      return new ConstantVariable({ ...common, hide: VariableHide.hideVariable, value: query });
    case "textbox":
      return new TextBoxVariable({ ...common, value: [current?.value].flat()[0] || query });
    case "custom":
      return new CustomVariable({ ...choice, query });
    case "datasource":
      return new DataSourceVariable({ ...choice, pluginId: query, regex });
    case "query": {
      const { datasource, refresh, sort } = json;
      return new QueryVariable({ ...choice, query, regex, datasource, refresh, sort });
    }
    default:
      throw new Error(`variable ${name}: the renderer does not know the type ${json.type}`);
  }
}

function buildPanel(json: PanelJson, index: number, windowWidth: number): Pick<PlacedPanel, "viz" | "runner"> {
  const runner =
    json.targets &&
    new SceneQueryRunner({
      datasource: json.datasource,
      queries: json.targets,
      minInterval: json.interval,
      maxDataPoints: json.maxDataPoints ?? panelWidth(json.gridPos, windowWidth),
    });
  const viz = new VizPanel({
    key: `panel-${index}`,
    pluginId: json.type,
    title: json.title ?? "",
    hoverHeader: !json.title,
    description: json.description,
    displayMode: json.transparent ? "transparent" : "default",
    options: json.options ?? {},
    fieldConfig: { defaults: {}, overrides: [], ...json.fieldConfig },
    $data: runner && new SceneDataTransformer({ $data: runner, transformations: json.transformations ?? [] }),
  });
  return { viz, runner };
}

export function buildScene(json: DashboardJson, windowWidth: number) {
  const panels: PlacedPanel[] = [];
  const rows: PanelJson[] = [];
  const add = (panel: PanelJson, inCollapsedRow: boolean) => {
    const row = rows.at(-1)?.title ?? null;
    panels.push({ json: panel, row, inCollapsedRow, ...buildPanel(panel, panels.length, windowWidth) });
  };
  for (const panel of json.panels.toSorted((a, b) => a.gridPos.y - b.gridPos.y || a.gridPos.x - b.gridPos.x)) {
    if (panel.type === "row") {
      rows.push(panel);
      panel.panels?.forEach((inner) => add(inner, true));
    } else {
      add(panel, false);
    }
  }
  const scene = new EmbeddedScene({
    $timeRange: new SceneTimeRange({ ...json.time, timeZone: json.timezone }),
    $variables: new SceneVariableSet({ variables: json.templating?.list?.map(buildVariable) ?? [] }),
    controls: [
      new VariableValueSelectors({}),
      new SceneTimePicker({ isOnCanvas: true }),
      new SceneRefreshPicker({ isOnCanvas: true, withText: true }),
    ],
    // This only makes the panels part of the scene. layout.tsx places them.
    body: new SceneFlexLayout({ children: panels.map(({ viz }) => new SceneFlexItem({ body: viz })) }),
  });
  return { scene, panels, rows };
}

/** Fills in the links of a dashboard, or of a panel's header. */
export function resolveLinks(owner: SceneObject, links: LinkJson[] = []): ShownLink[] {
  return links.map(({ title = "", type = "link", url = "", keepTime, includeVars }) => {
    if (type !== "link") {
      throw new Error(`link "${title}": the renderer does not know the type ${type}`);
    }
    const timed = keepTime ? urlUtil.appendQueryToUrl(url, "${__url_time_range}") : url;
    const href = includeVars ? urlUtil.appendQueryToUrl(timed, "${__all_variables}") : timed;
    return { title: sceneGraph.interpolate(owner, title), href: sceneGraph.interpolate(owner, href) };
  });
}
