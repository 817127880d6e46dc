// A stand-in for Grafana's Prometheus data source, whose own package is under the AGPL. It sends the same queries.

import {
  DataSourceApi,
  rangeUtil,
  type DataQueryError,
  type DataQueryRequest,
  type DataQueryResponse,
  type DataSourceInstanceSettings,
  type LegacyMetricFindQueryOptions,
  type MetricFindValue,
  type ScopedVars,
  type TimeRange,
} from "@grafana/data";
import { getTemplateSrv } from "@grafana/runtime";
import type { SceneObject } from "@grafana/scenes";

import type { SentQuery } from "../protocol.ts";
import type { PrometheusTarget } from "./dashboard-json.ts";
import { seriesName, toFrames, type StoredSeries, type TargetResult } from "./frames.ts";

/** Prometheus refuses a query for more points than this. */
const MOST_POINTS = 11_000;

type QueryData =
  | { resultType: "vector" | "matrix"; result: StoredSeries[] }
  | { resultType: "scalar" | "string"; result: [number, string] };

/** A variable that can have several values is meant for `=~`, and any other for `=`. */
function escape(value: string | string[], variable: { multi?: boolean; includeAll?: boolean }): string {
  const inString = (text: string) => text.replace(/["\\]/g, "\\$&");
  if (!variable.multi && !variable.includeAll) {
    return typeof value === "string" ? inString(value) : String(value);
  }
  const choices = [value].flat().map((text) => inString(text.replace(/[\\^$.|?*+()[\]{}]/g, "\\$&")));
  return choices.length === 1 ? choices.join() : `(${choices.join("|")})`;
}

function interpolate(text: string, scopedVars: ScopedVars | undefined, range: TimeRange, step: number, rate?: number) {
  const rangeMs = range.to.valueOf() - range.from.valueOf();
  const builtIn = {
    __range: `${Math.round(rangeMs / 1000)}s`,
    __range_s: Math.round(rangeMs / 1000),
    __range_ms: rangeMs,
    __interval: rangeUtil.secondsToHms(step),
    __interval_ms: step * 1000,
    ...(rate && { __rate_interval: `${rate}s`, __rate_interval_ms: rate * 1000 }),
  };
  const scoped = Object.fromEntries(Object.entries(builtIn).map(([name, value]) => [name, { value: String(value) }]));
  return getTemplateSrv().replace(text, { ...scopedVars, ...scoped }, escape);
}

export class PrometheusSource extends DataSourceApi {
  readonly settings: DataSourceInstanceSettings;
  private readonly sent = new Map<unknown, SentQuery[]>();

  constructor(
    private readonly store: string,
    private readonly scrapeSeconds: number,
  ) {
    const settings = { uid: "prometheus", name: "Prometheus", type: "prometheus", isDefault: true, meta: {} };
    super(settings as DataSourceInstanceSettings);
    this.settings = settings as DataSourceInstanceSettings;
    this.interval = `${scrapeSeconds}s`;
  }

  /** Returns the queries of a variable, or of a panel's query runner. */
  sentBy(sender: SceneObject): SentQuery[] {
    return this.sent.get(sender) ?? [];
  }

  /** Starts the record of a query, which is filled in when the answer comes. */
  private record(scopedVars: ScopedVars | undefined, refId: string, expr: string, stepSeconds: number | null) {
    const sender = scopedVars?.__sceneObject?.value.valueOf();
    const query: SentQuery = { refId, expr, stepSeconds, seconds: 0, results: 0 };
    this.sent.set(sender, [...(this.sent.get(sender) ?? []), query]);
    return query;
  }

  private async ask<T>(sent: SentQuery, path: string, fields: Record<string, string | number>): Promise<T> {
    const url = `http://${this.store}/api/v1/${path}`;
    const form = new URLSearchParams(Object.entries(fields).map(([name, value]) => [name, String(value)])).toString();
    // Prometheus gives a label's values only to GET.
    const reply = await (path.startsWith("label/")
      ? window.askStore(`${url}?${form}`, null)
      : window.askStore(url, form));
    sent.seconds = reply.seconds;
    if (reply.status !== 200) {
      throw new Error(`the store answered ${reply.status} ${reply.body.trim()} to ${sent.expr}`);
    }
    return (JSON.parse(reply.body) as { data: T }).data;
  }

  private async runTarget(target: PrometheusTarget, request: DataQueryRequest): Promise<TargetResult> {
    const { range, scopedVars } = request;
    const [from, to] = [range.from.valueOf() / 1000, range.to.valueOf() / 1000];
    const minStep =
      target.interval && rangeUtil.intervalToSeconds(getTemplateSrv().replace(target.interval, scopedVars));
    const fitting = rangeUtil.calculateInterval(range, request.maxDataPoints ?? 1).intervalMs / 1000;
    const step = Math.max(minStep || request.intervalMs / 1000, fitting, Math.ceil((to - from) / MOST_POINTS));
    // A query's own "Min step" stands in for the scrape interval, but a panel's "Min interval" does not.
    const scrape = minStep || this.scrapeSeconds;
    const rate = Math.max(request.intervalMs / 1000 + scrape, 4 * scrape);
    const query = interpolate(target.expr, scopedVars, range, step, rate);

    const sent = this.record(scopedVars, target.refId, query, target.instant ? null : step);
    const align = (time: number) => Math.floor(time / step) * step;
    const data = await (target.instant
      ? this.ask<QueryData>(sent, "query", { query, time: to })
      : this.ask<QueryData>(sent, "query_range", { query, start: align(from), end: align(to), step }));
    const isList = data.resultType === "vector" || data.resultType === "matrix";
    const series = isList ? data.result : [{ metric: {}, value: data.result as [number, string] }];
    sent.results = series.length;
    const legendFormat = getTemplateSrv().replace(target.legendFormat, scopedVars);
    return { target: { ...target, expr: query, legendFormat }, step, series };
  }

  async query(request: DataQueryRequest): Promise<DataQueryResponse> {
    const errors: DataQueryError[] = [];
    const results = await Promise.all(
      (request.targets as PrometheusTarget[])
        .filter((target) => !target.hide)
        .map((target) =>
          this.runTarget(target, request).catch((error: Error) => {
            errors.push({ refId: target.refId, message: `query ${target.refId}: ${error.message}` });
            return [];
          }),
        ),
    );
    return { data: toFrames(results.flat()), errors };
  }

  async metricFindQuery(text: string, options: LegacyMetricFindQueryOptions): Promise<MetricFindValue[]> {
    const { scopedVars, range } = options as Required<LegacyMetricFindQueryOptions>;
    const query = interpolate(text, scopedVars, range, this.scrapeSeconds);
    const sent = this.record(scopedVars, "", query, null);
    const texts = await this.findValues(sent, range.from.valueOf() / 1000, range.to.valueOf() / 1000);
    sent.results = texts.length;
    return texts.map((text) => ({ text }));
  }

  private async findValues(sent: SentQuery, from: number, to: number): Promise<string[]> {
    const labelValues = /^label_values\((?:(?<selector>.+),)?\s*(?<label>\w+)\)\s*$/.exec(sent.expr)?.groups;
    if (labelValues) {
      const { selector, label } = labelValues;
      const period = { start: Math.floor(from / 60) * 60, end: Math.ceil(to / 60) * 60 };
      return this.ask(sent, `label/${label}/values`, { ...period, ...(selector && { "match[]": selector }) });
    }
    const query = /^query_result\((.+)\)\s*$/.exec(sent.expr)?.[1];
    if (query === undefined) {
      throw new Error(`${sent.expr} is neither label_values(...) nor query_result(...), on one line`);
    }
    const data = await this.ask<QueryData>(sent, "query", { query, time: Math.ceil(to) });
    if (data.resultType !== "vector") {
      return [data.resultType === "matrix" ? "" : data.result[1]].map(String);
    }
    return data.result.map(({ metric, value = [0, ""] }) => `${seriesName(metric)} ${value[1]} ${value[0] * 1000}`);
  }

  testDatasource() {
    return Promise.reject(new Error("the renderer has no page for a data source's settings"));
  }
}
