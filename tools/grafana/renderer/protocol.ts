// What the renderer is asked, and what it answers. tests/support/grafana.rs has the same types in Rust.
// Times are milliseconds since 1970. A number that is missing or not finite is null.

export interface RenderRequest {
  /** A folder of dashboards' JSON files. */
  folder: string;
  /** `127.0.0.1:PORT` of a server with Prometheus's HTTP API. */
  store: string;
  /** `/d/UID?from=...&to=...&var-NAME=...`, as in a link. */
  url: string;
  /** The titles of the panels to render, before or after interpolation. The default is all panels. */
  panels?: string[];
  /** The window's width in pixels. */
  width?: number;
  /** The data source's "Scrape interval". */
  scrapeSeconds?: number;
  /** Where to save a PNG of the dashboard. */
  screenshot?: string;
}

/** A request that could not be served at all is answered with `errors` alone. */
export interface RenderedDashboard {
  /** Everything that went wrong, the panels' errors included. */
  errors: string[];
  uid: string;
  title: string;
  from: number;
  to: number;
  variables: ShownVariable[];
  links: ShownLink[];
  panels: ShownPanel[];
}

export interface ShownVariable {
  name: string;
  hidden: boolean;
  /** What is selected. "All" is `$__all`. */
  values: string[];
  text: string;
  options: string[];
  queries: SentQuery[];
}

export interface ShownLink {
  title: string;
  href: string;
}

export interface SentQuery {
  refId: string;
  expr: string;
  /** This is null for an instant query. */
  stepSeconds: number | null;
  seconds: number;
  /** How many series or label values came back. */
  results: number;
}

export interface ShownPanel extends PanelContent {
  title: string;
  type: string;
  row: string | null;
  description: string;
  links: ShownLink[];
  errors: string[];
  queries: SentQuery[];
}

export interface PanelContent {
  /** The text that stands in for the content when there is no data. */
  noValue?: string;
  stats?: ShownStat[];
  table?: ShownTable;
  series?: ShownSeries[];
  yAxes?: ShownAxis[];
  /** A text panel's Markdown. */
  content?: string;
}

export interface ShownValue {
  text: string;
  numeric: number | null;
  color: string | null;
  links: ShownLink[];
}

export interface ShownStat extends ShownValue {
  title: string;
}

export interface ShownTable {
  columns: string[];
  rows: ShownValue[][];
  /** Whether one must scroll sideways to see every column. */
  overflows: boolean;
  /** The headers and cells whose text does not fit their column, or lies beyond the panel's edge. */
  cutOff: { column: string; text: string; header: boolean }[];
}

export interface ShownSeries {
  name: string;
  color: string | null;
  points: [time: number, value: number | null][];
  /** The links of the last point. */
  links: ShownLink[];
  /** The bars of a state timeline. */
  states?: ShownState[];
}

export interface ShownState {
  from: number;
  to: number;
  text: string;
  color: string | null;
}

export interface ShownAxis {
  min: number | null;
  max: number | null;
  ticks: string[];
}

/** What Node hands to the page. */
export interface PageRequest extends Required<Omit<RenderRequest, "folder" | "panels" | "screenshot">> {
  dashboardJson: string;
  panels: string[] | undefined;
  paint: boolean;
}

export interface StoreReply {
  status: number;
  body: string;
  seconds: number;
}

declare global {
  interface Window {
    /** Returns a `RenderedDashboard` as JSON, which crosses to Node much faster than an object does. */
    renderDashboard(request: PageRequest): Promise<string>;
    /** Node makes the requests, so that the store need not allow the page's origin. */
    askStore(url: string, form: string | null): Promise<StoreReply>;
  }
}
