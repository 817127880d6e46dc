// The parts of a dashboard's JSON that the renderer reads.

import type { DataTransformerConfig, FieldConfigSource } from "@grafana/data";
import type { DashboardLink, DataQuery, DataSourceRef, GridPos, VariableModel } from "@grafana/schema";

export interface DashboardJson {
  uid: string;
  title: string;
  time?: { from: string; to: string };
  timezone?: string;
  refresh?: string;
  links?: LinkJson[];
  templating?: { list?: VariableModel[] };
  panels: PanelJson[];
}

export type LinkJson = Partial<DashboardLink>;

export interface PanelJson {
  type: string;
  title?: string;
  description?: string;
  gridPos: GridPos;
  transparent?: boolean;
  links?: LinkJson[];
  datasource?: DataSourceRef;
  targets?: PrometheusTarget[];
  interval?: string;
  maxDataPoints?: number;
  transformations?: DataTransformerConfig[];
  fieldConfig?: Partial<FieldConfigSource>;
  options?: object;
  /** A row that is collapsed holds its panels. Otherwise they follow it. */
  collapsed?: boolean;
  panels?: PanelJson[];
}

export interface PrometheusTarget extends DataQuery {
  expr: string;
  instant?: boolean;
  range?: boolean;
  format?: string;
  legendFormat?: string;
  /** The query's "Min step". */
  interval?: string;
}
