// Turns Prometheus's answers into data frames, shaped as those of Grafana's Prometheus data source are.

import { createDataFrame, FieldType, type DataFrame, type Labels } from "@grafana/data";

import type { PrometheusTarget } from "./dashboard-json.ts";

export interface StoredSeries {
  metric: Labels;
  value?: [number, string];
  values?: [number, string][];
}

export interface TargetResult {
  target: PrometheusTarget;
  step: number;
  series: StoredSeries[];
}

function samples({ value, values }: StoredSeries) {
  return (value ? [value] : (values ?? [])).map(([seconds, text]) => ({
    time: Math.round(seconds * 1000),
    value: Number(text.replace("Inf", "Infinity")),
  }));
}

export function seriesName({ __name__: name = "", ...labels }: Labels): string {
  const pairs = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
  return `${name}{${pairs.join(", ")}}`;
}

/** Returns nothing where Grafana is to make a name from the labels. */
function legend({ legendFormat, expr }: PrometheusTarget, labels: Labels): string | undefined {
  const hasLabels = Object.keys(labels).length > 0;
  if (legendFormat && legendFormat !== "__auto") {
    return legendFormat.replace(/\{\{\s*(.+?)\s*\}\}/g, (_, label: string) => labels[label] ?? "") || undefined;
  }
  if (!hasLabels) {
    return expr;
  }
  return legendFormat ? undefined : seriesName(labels).replace(/\{\}$/, "");
}

function seriesFrames({ target, step, series }: TargetResult): DataFrame[] {
  const { refId } = target;
  if (series.length === 0) {
    return [createDataFrame({ refId, fields: [] })];
  }
  return series.map((one) => {
    const points = samples(one);
    const time = { name: "Time", type: FieldType.time, config: { interval: step * 1000 } };
    const config = { displayNameFromDS: legend(target, one.metric) };
    const value = { name: one.metric.__name__ ?? "Value", type: FieldType.number, labels: one.metric, config };
    return createDataFrame({
      refId,
      fields: [
        { ...time, values: points.map((point) => point.time) },
        { ...value, values: points.map((point) => point.value) },
      ],
    });
  });
}

function tableFrame({ target: { refId }, series }: TargetResult, isAlone: boolean): DataFrame {
  if (isAlone && series.length === 0) {
    return createDataFrame({ refId, fields: [] });
  }
  const rows = series.flatMap((one) => samples(one).map((sample) => ({ ...sample, labels: one.metric })));
  const labels = new Set(series.flatMap((one) => Object.keys(one.metric).sort()));
  return createDataFrame({
    refId,
    fields: [
      { name: "Time", type: FieldType.time, values: rows.map((row) => row.time) },
      ...[...labels].map((name) => ({
        name,
        type: FieldType.string,
        config: { filterable: true },
        values: rows.map((row) => row.labels[name] ?? ""),
      })),
      { name: isAlone ? "Value" : `Value #${refId}`, type: FieldType.number, values: rows.map((row) => row.value) },
    ],
  });
}

export function toFrames(results: TargetResult[]): DataFrame[] {
  const tables = results.filter(({ target }) => target.format === "table");
  return [
    ...results.filter((result) => !tables.includes(result)).flatMap(seriesFrames),
    ...tables.map((result) => tableFrame(result, tables.length === 1)),
  ];
}
