// Grafana's libraries have no state timeline, so this one is drawn by hand. Its texts and colours come from Grafana's
// display processor.

import { dateTimeFormat, FieldColorModeId, FieldType, formattedValueToString, type PanelProps } from "@grafana/data";
import { config } from "@grafana/runtime";
import { LegendDisplayMode } from "@grafana/schema";
import { VizLegend } from "@grafana/ui";
import { Fragment } from "react";

import type { ShownState } from "../../protocol.ts";
import { customProperties } from "../field-properties.ts";
import { NoValue, noValueText, type PanelType } from "./common.tsx";
import { findSeries, type FoundSeries } from "./series.ts";

interface TimelineOptions {
  showValue?: string;
  legend?: { showLegend?: boolean };
}

/** Each value lasts for one step, and neighbours that read the same make one bar. */
function findStates({ time, field }: FoundSeries, end: number): ShownState[] {
  const states: ShownState[] = [];
  time.values.forEach((from, index) => {
    const value: unknown = field.values[index];
    if (value === null || value === undefined) {
      return;
    }
    const to = Math.min(time.values[index + 1] ?? end, from + (time.config.interval ?? Infinity));
    const display = field.display!(value);
    const [text, last] = [formattedValueToString(display), states.at(-1)];
    if (last?.to === from && last.text === text) {
      last.to = to;
    } else {
      states.push({ from, to, text, color: display.color ?? null });
    }
  });
  return states;
}

function lanes({ data, timeRange }: PanelProps<TimelineOptions>) {
  return findSeries(data.series, [FieldType.number, FieldType.string, FieldType.boolean]).map((one) => ({
    ...one.shown,
    states: findStates(one, timeRange.to.valueOf()),
  }));
}

function Timeline(props: PanelProps<TimelineOptions>) {
  const all = lanes(props);
  if (all.length === 0) {
    return <NoValue {...props} />;
  }
  const { options, timeRange, timeZone } = props;
  const [start, end] = [timeRange.from.valueOf(), timeRange.to.valueOf()];
  const percent = (span: number) => `${(100 * span) / (end - start)}%`;
  const format = end - start > 86_400_000 ? "MM/DD HH:mm" : "HH:mm";
  const ticks = [0, 1, 2, 3, 4].map((i) => dateTimeFormat(start + ((end - start) * i) / 4, { format, timeZone }));
  const colors = new Map(all.flatMap((lane) => lane.states).map(({ text, color }) => [text, color ?? undefined]));
  const bar = ({ from, to, text, color }: ShownState) => {
    const place = { left: percent(from - start), width: percent(to - from), height: "100%" };
    const look = { background: color ?? undefined, color: config.theme2.colors.getContrastText(color ?? "#000") };
    return (
      <div key={from} style={{ position: "absolute", overflow: "hidden", alignContent: "center", ...place, ...look }}>
        {options.showValue !== "never" && <span style={{ padding: 4, whiteSpace: "nowrap" }}>{text}</span>}
      </div>
    );
  };
  const tracks = { gridTemplateColumns: "auto 1fr", gridTemplateRows: `repeat(${all.length}, minmax(0, 1fr))` };
  return (
    <div style={{ display: "grid", ...tracks, gap: "2px 8px", height: "100%", fontSize: 12 }}>
      {all.map(({ name, states }, index) => (
        <Fragment key={index}>
          <div style={{ alignSelf: "center", textAlign: "right" }}>{name}</div>
          <div style={{ position: "relative", overflow: "hidden" }}>{states.map(bar)}</div>
        </Fragment>
      ))}
      <div style={{ gridColumn: 2, display: "flex", justifyContent: "space-between" }}>
        {ticks.map((tick, index) => (
          <span key={index}>{tick}</span>
        ))}
      </div>
      {options.legend?.showLegend !== false && (
        <div style={{ gridColumn: "span 2" }}>
          <VizLegend
            items={[...colors].map(([label, color]) => ({ label, color, yAxis: 1 }))}
            displayMode={LegendDisplayMode.List}
            placement="bottom"
          />
        </div>
      )}
    </div>
  );
}

export const stateTimeline: PanelType<TimelineOptions> = {
  Component: Timeline,
  configure: (plugin) =>
    plugin.useFieldConfig({
      standardOptions: { color: { defaultValue: { mode: FieldColorModeId.ContinuousGrYlRd } } },
      useCustomConfig: customProperties({ fillOpacity: 70, hideFrom: undefined, lineWidth: 0 }),
    }),
  read(props) {
    const series = lanes(props);
    return series.length === 0 ? { noValue: noValueText(props) } : { series };
  },
};
