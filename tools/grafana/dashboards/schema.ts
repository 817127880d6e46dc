// A dashboard file, in Grafana's published types. Each kind of panel gets its own options.
import type { Dashboard, FieldConfig, FieldConfigSource, Panel, RowPanel } from "@grafana/schema";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as timeline from "@grafana/schema/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON has a string where TypeScript has a member of an enum.
type AsJson<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: AsJson<T[K]> } : T;

// Grafana fills in the options that a file leaves out.
type PanelOf<Type extends string, Options, Custom> = Omit<Panel, "type" | "options" | "fieldConfig"> & {
  type: Type;
  options: Partial<Options>;
  fieldConfig: Omit<FieldConfigSource, "defaults"> & {
    defaults: Omit<FieldConfig, "custom"> & { custom?: Partial<Custom> };
  };
};

export type PanelJson = AsJson<
  | PanelOf<"stat", stat.Options, never>
  | PanelOf<"state-timeline", timeline.Options, timeline.FieldConfig>
  | PanelOf<"table", table.Options, table.FieldConfig>
  | PanelOf<"timeseries", timeseries.Options, timeseries.FieldConfig>
>;
export type DashboardJson = AsJson<Omit<Dashboard, "panels">> & { panels: Array<PanelJson | AsJson<RowPanel>> };
export type VariableJson = NonNullable<NonNullable<DashboardJson["templating"]>["list"]>[number];
export type OverrideJson = PanelJson["fieldConfig"]["overrides"][number];
export type FieldJson = Omit<PanelJson["fieldConfig"]["defaults"], "custom">;
