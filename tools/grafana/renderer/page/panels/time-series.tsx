import { applyNullInsertThreshold, FieldColorModeId, FieldType, type DataFrame, type PanelProps } from "@grafana/data";
import { LegendDisplayMode, type VizLegendOptions } from "@grafana/schema";
import { TimeSeries, type UPlotConfigBuilder } from "@grafana/ui";
import { useLayoutEffect, useMemo } from "react";
import type uPlot from "uplot";

import type { ShownAxis } from "../../protocol.ts";
import { customProperties } from "../field-properties.ts";
import { finite, NoValue, noValueText, type PanelType } from "./common.tsx";
import { findSeries } from "./series.ts";

interface TimeSeriesOptions {
  legend?: Partial<VizLegendOptions>;
}

const LEGEND: VizLegendOptions = {
  showLegend: true,
  displayMode: LegendDisplayMode.List,
  placement: "bottom",
  calcs: [],
};

/** The y axes of each plot that has been drawn, by the plot's element. */
const drawnAxes = new WeakMap<Element, ShownAxis[]>();

function recordAxes(plot: uPlot) {
  // uPlot keeps the ticks' labels in a field that its types leave out.
  const axes = (plot.axes as (uPlot.Axis & { _values?: (string | null)[] })[]).filter((axis) => axis.scale !== "x");
  drawnAxes.set(
    plot.root,
    axes.map(({ scale = "", _values: labels }) => ({
      min: finite(plot.scales[scale]?.min),
      max: finite(plot.scales[scale]?.max),
      ticks: labels?.filter((label) => label !== null) ?? [],
    })),
  );
}

function AxisRecorder({ builder }: { builder: UPlotConfigBuilder }) {
  useLayoutEffect(() => builder.addHook("draw", recordAxes), [builder]);
  return null;
}

/** Leaves gaps for missing steps, and for values that are not finite. */
function withGaps(frame: DataFrame, from: number, to: number): DataFrame {
  const filled = applyNullInsertThreshold({ frame, refFieldPseudoMin: from, refFieldPseudoMax: to });
  const fields = filled.fields.map((field) =>
    field.type === FieldType.number ? { ...field, values: field.values.map(finite) } : field,
  );
  return { ...filled, fields };
}

function Graph(props: PanelProps<TimeSeriesOptions>) {
  const { data, options, width, height, timeRange, timeZone } = props;
  const legend = useMemo(() => ({ ...LEGEND, ...options.legend }), [options]);
  const frames = useMemo(
    () =>
      data.series
        .filter((frame) => frame.length > 0)
        .map((frame) => withGaps(frame, timeRange.from.valueOf(), timeRange.to.valueOf())),
    [data, timeRange],
  );
  if (findSeries(frames, [FieldType.number]).length === 0) {
    return <NoValue {...props} />;
  }
  return (
    <TimeSeries {...{ frames, legend, width, height, timeRange, timeZone }} structureRev={data.structureRev}>
      {(builder) => <AxisRecorder builder={builder} />}
    </TimeSeries>
  );
}

export const timeSeries: PanelType<TimeSeriesOptions> = {
  Component: Graph,
  configure: (plugin) =>
    plugin.useFieldConfig({
      standardOptions: { color: { defaultValue: { mode: FieldColorModeId.PaletteClassic } } },
      useCustomConfig: customProperties({
        axisBorderShow: false,
        axisCenteredZero: false,
        axisColorMode: "text",
        axisGridShow: undefined,
        axisLabel: "",
        axisPlacement: "auto",
        axisSoftMax: undefined,
        axisSoftMin: undefined,
        axisWidth: undefined,
        barAlignment: 0,
        barWidthFactor: 0.6,
        drawStyle: "line",
        fillBelowTo: undefined,
        fillOpacity: 0,
        gradientMode: "none",
        hideFrom: { legend: false, tooltip: false, viz: false },
        insertNulls: false,
        lineInterpolation: "linear",
        lineStyle: undefined,
        lineWidth: 1,
        pointSize: 5,
        scaleDistribution: { type: "linear" },
        showPoints: "auto",
        spanNulls: false,
        stacking: { mode: "none", group: "A" },
        thresholdsStyle: { mode: "off" },
        transform: undefined,
      }),
    }),
  read(props, element) {
    const series = findSeries(props.data.series, [FieldType.number]).map((one) => one.shown);
    if (series.length === 0) {
      return { noValue: noValueText(props) };
    }
    const plot = element.querySelector(".uplot");
    const yAxes = plot && drawnAxes.get(plot);
    return yAxes ? { series, yAxes } : undefined;
  },
};
