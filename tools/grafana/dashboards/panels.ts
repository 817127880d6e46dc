// The kinds of panel that the dashboards have, so that all of a kind look alike.

import type { Link } from "./links.ts";
import type { FieldJson, OverrideJson, PanelJson } from "./schema.ts";
import { DATA_SOURCE } from "./variables.ts";

/** How a number is shown. */
export type Format = Pick<FieldJson, "unit" | "decimals" | "mappings" | "noValue">;

export const WATTS: Format = { unit: "watt" };
export const KWH: Format = { unit: "kwatth" };
export const HERTZ: Format = { unit: "hertz", decimals: 2 };
export const BYTES: Format = { unit: "bytes", decimals: 1 };
export const PERCENT: Format = { unit: "percentunit", decimals: 1 };
export const COUNT: Format = { unit: "none", decimals: 0 };
export const NUMBER: Format = { unit: "none" };
export const TEXT: Format = { unit: "string" };
export const TIME: Format = { unit: "dateTimeAsIso" };
// Grafana's units of time would show 128 CPUs for a day as "18.3 weeks".
export const CPU_HOURS: Format = { unit: "suffix:CPU-hours" };
export const GPU_HOURS: Format = { unit: "suffix:GPU-hours" };

const letter = (index: number): string => String.fromCharCode(65 + index);

function target(expr: string, index: number, isRange: boolean, more: object): Record<string, unknown> {
  return { refId: letter(index), datasource: DATA_SOURCE, expr, instant: !isRange, range: isRange, ...more };
}

export function override(matcher: string, options: string, properties: Record<string, unknown>): OverrideJson {
  return {
    matcher: { id: matcher, options },
    properties: Object.entries(properties).map(([id, value]) => ({ id, value })),
  };
}

export function colours(byName: Record<string, string>): OverrideJson[] {
  return Object.entries(byName).map(([name, fixedColor]) =>
    override("byName", name, { color: { mode: "fixed", fixedColor } }),
  );
}

// Jobs take their colours from Grafana's palette, so the other consumers have colours that are not in it.
export const CONSUMER_COLOURS = colours({
  jobs: "blue",
  system: "#c7cbd1",
  unallocated: "#6b7280",
  unidentified: "#8d5524",
});

export function dashed(pattern: string): OverrideJson {
  return override("byRegexp", pattern, { "custom.lineStyle": { fill: "dash", dash: [8, 8] } });
}

interface StatOptions {
  /** Shows this legend, such as {{state}}, in place of the value. */
  text?: string;
  /** A value below this is shown in orange. */
  warnBelow?: number;
}

export function stat(
  title: string,
  description: string,
  query: string,
  format: Format,
  options: StatOptions = {},
): PanelJson {
  const { text, warnBelow } = options;
  const steps = [
    { color: "orange", value: null },
    { color: "text", value: warnBelow ?? null },
  ];
  const colour: FieldJson =
    warnBelow === undefined
      ? { color: { mode: "fixed", fixedColor: "text" } }
      : { color: { mode: "thresholds" }, thresholds: { mode: "absolute", steps } };
  return {
    type: "stat",
    title,
    description,
    datasource: DATA_SOURCE,
    targets: [
      target(text === undefined ? query : withName(query, text, format), 0, false, { legendFormat: text ?? title }),
    ],
    fieldConfig: { defaults: { noValue: "unknown", ...format, ...colour }, overrides: [] },
    options: {
      reduceOptions: { calcs: ["lastNotNull"], values: false },
      textMode: text === undefined ? "value" : "name",
      colorMode: "value",
      graphMode: "none",
      // Without a size, each stat's text is as large as fits, and a short word dwarfs the figures beside it.
      text: { valueSize: text === undefined ? 28 : 18 },
    },
  };
}

/** A stat that shows a series' name is blank without a series, so this adds one that says so. */
function withName(query: string, legend: string, format: Format): string {
  const label = legend.replace(/[{}]/g, "");
  return `topk(1, 2 * group by (${label}) (${query}) or label_replace(vector(1), "${label}", "${format.noValue ?? "unknown"}", "", ""))`;
}

/** Each query of a graph, by its legend. */
export type Lines = Record<string, string>;

interface GraphOptions {
  stacked?: boolean;
  /** The least value at which the axis may end. */
  axisSoftMax?: number;
  overrides?: OverrideJson[];
  /** The link of the last query's series. */
  link?: Link;
}

function rangeTargets(lines: Lines): Array<Record<string, unknown>> {
  return Object.entries(lines).map(([legendFormat, query], index) => target(query, index, true, { legendFormat }));
}

export function graph(
  title: string,
  description: string,
  lines: Lines,
  format: Format,
  options: GraphOptions = {},
): PanelJson {
  const { stacked = false, axisSoftMax, overrides = [], link } = options;
  const targets = rangeTargets(lines);
  const links = link ? [override("byFrameRefID", letter(targets.length - 1), { links: [link] })] : [];
  return {
    type: "timeseries",
    title,
    description,
    datasource: DATA_SOURCE,
    targets,
    fieldConfig: {
      defaults: {
        ...format,
        min: 0,
        // Colours by name would be the same in every graph, but neighbouring jobs often get the same one.
        color: { mode: "palette-classic" },
        custom: {
          drawStyle: "line",
          lineWidth: 1,
          fillOpacity: stacked ? 60 : 0,
          // A job that was scraped only once has no line, so it gets a point where there is room for points.
          showPoints: stacked ? "never" : "auto",
          pointSize: 3,
          spanNulls: false,
          stacking: { mode: stacked ? "normal" : "none", group: "A" },
          axisSoftMax,
        },
      },
      overrides: [...overrides, ...links],
    },
    options: {
      legend: { showLegend: true, displayMode: "list", placement: "bottom", calcs: [] },
      tooltip: { mode: "multi", sort: "desc" },
    },
  };
}

export function timeline(title: string, description: string, lines: Lines): PanelJson {
  return {
    type: "state-timeline",
    title,
    description,
    datasource: DATA_SOURCE,
    targets: rangeTargets(lines),
    fieldConfig: {
      defaults: { ...NUMBER, color: { mode: "palette-classic" }, custom: { fillOpacity: 80 } },
      overrides: [],
    },
    options: {
      showValue: "never",
      mergeValues: true,
      legend: { showLegend: false, displayMode: "list", placement: "bottom", calcs: [] },
    },
  };
}

/** A table's column shows either a label of the query for the rows, or the value of a query of its own. */
export type Column = { title: string; format?: Format; link?: Link; isHidden?: boolean; width?: number } & (
  { label: string } | { query: string }
);

interface TableOptions {
  /** A query with one series for each row. The columns' own queries have only the labels that identify a row. */
  rows: string;
  columns: Column[];
  sortBy: string;
  descending?: boolean;
  whenEmpty: string;
}

export function table(title: string, description: string, options: TableOptions): PanelJson {
  const { rows, columns, sortBy, descending = false, whenEmpty } = options;
  const queries = [rows];
  const fields = columns.map((column) =>
    "label" in column ? column.label : `Value #${letter(queries.push(column.query) - 1)}`,
  );
  const byField = <T>(value: (column: Column, index: number) => T): Record<string, T> =>
    Object.fromEntries(columns.map((column, index) => [fields[index] ?? "", value(column, index)]));
  const properties = ({ format = TEXT, link, isHidden, width }: Column): Record<string, unknown> => ({
    noValue: "unknown",
    ...format,
    ...(link && { links: [link] }),
    ...(width && { "custom.width": width }),
    ...(isHidden && { "custom.hidden": true }),
  });
  return {
    type: "table",
    title,
    description,
    datasource: DATA_SOURCE,
    targets: queries.map((query, index) => target(query, index, false, { format: "table" })),
    transformations: [
      { id: "merge", options: {} },
      { id: "filterFieldsByName", options: { include: { names: fields } } },
      {
        id: "organize",
        options: { indexByName: byField((_, index) => index), renameByName: byField((column) => column.title) },
      },
    ],
    fieldConfig: {
      // Grafana's least width of 150 pixels would push the last columns out of sight.
      defaults: { ...NUMBER, noValue: whenEmpty, custom: { minWidth: 70 } },
      overrides: columns.map((column) => override("byName", column.title, properties(column))),
    },
    options: { showHeader: true, cellHeight: "sm", sortBy: [{ displayName: sortBy, desc: descending }] },
  };
}

/** Gives a panel another height than that of its kind, in rows of Grafana's grid. */
export function withHeight(h: number, panel: PanelJson): PanelJson {
  return { ...panel, gridPos: { x: 0, y: 0, w: 0, h } };
}
