// The panel types, as plugins for @grafana/scenes.

import { LoadingState, PanelPlugin, type PanelPluginMeta, type PanelProps } from "@grafana/data";
import type { VizPanel } from "@grafana/scenes";

import type { PanelContent } from "../../protocol.ts";
import type { PanelType } from "./common.tsx";
import { stat } from "./stat.tsx";
import { stateTimeline } from "./state-timeline.tsx";
import { table } from "./table.tsx";
import { text } from "./text.tsx";
import { timeSeries } from "./time-series.tsx";

type Reading = (PanelContent & { errors: string[] }) | undefined;

/** For each panel's element, how to read it with the props that it was last drawn with. */
const readers = new WeakMap<Element, () => Reading>();

function plugin<Options>(id: string, type: PanelType<Options>): [string, PanelPlugin] {
  const skipDataQuery = id === "text";
  function read(props: PanelProps<Options>, element: Element): Reading {
    const { state, error, errors = error ? [error] : [] } = props.data;
    const content = skipDataQuery || state !== LoadingState.Loading ? type.read(props, element) : undefined;
    return content && { ...content, errors: [...errors.map((one) => String(one.message)), ...(content.errors ?? [])] };
  }
  const made = new PanelPlugin((props: PanelProps<Options>) => (
    <div
      data-panel={props.id}
      style={{ width: props.width, height: props.height }}
      ref={(element) => void (element && readers.set(element, () => read(props, element)))}
    >
      <type.Component {...props} />
    </div>
  )) as PanelPlugin;
  made.meta = { id, name: id, skipDataQuery, info: { version: "13" } } as PanelPluginMeta;
  type.configure?.(made);
  return [id, made];
}

/** The plugins are made on first use, because they copy the standard field properties, which are registered later. */
let plugins: Map<string, PanelPlugin> | undefined;

export const panelPlugins = {
  get(id: string): PanelPlugin | undefined {
    plugins ??= new Map([
      plugin("stat", stat),
      plugin("state-timeline", stateTimeline),
      plugin("table", table),
      plugin("text", text),
      plugin("timeseries", timeSeries),
    ]);
    return plugins.get(id);
  },
};

/** Returns what a panel shows, or nothing while it is loading. */
export function readPanel(viz: VizPanel): Reading {
  const element = document.querySelector(`[data-panel="${viz.getLegacyPanelId()}"]`);
  return element ? readers.get(element)?.() : undefined;
}
