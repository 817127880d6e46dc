// The kinds of variable that the dashboards have.

import { JOB, withLabel } from "./queries/promql.ts";
import type { VariableJson } from "./schema.ts";

export const DATA_SOURCE = { type: "prometheus", uid: "${datasource}" };

// In Grafana's JSON, these numbers mean "when the dashboard loads", "when the time range changes", "hidden" and
// "as numbers sort".
const ON_LOAD = 1;
const ON_TIME_CHANGE = 2;
const HIDDEN = 2;
const NATURAL_ORDER = 7;

const ALL = { multi: true, includeAll: true, current: { selected: true, text: ["All"], value: ["$__all"] } };

function fromQuery(name: string, query: string): VariableJson {
  return { name, type: "query", datasource: DATA_SOURCE, query, refresh: ON_TIME_CHANGE };
}

/** A drop-down list of a label's values. */
export function chooseOne(name: string, title: string, selector: string, label: string): VariableJson {
  return { ...fromQuery(name, `label_values(${selector}, ${label})`), label: title, sort: NATURAL_ORDER };
}

/**
 * A list from which several values, or all, can be chosen. It is filled only once: whenever Grafana fills a list,
 * it turns a choice that is not in it into "All". A user who zoomed in on an idle hour would see everybody's cost.
 */
export function chooseAny(name: string, title: string, selector: string, label: string): VariableJson {
  return { ...chooseOne(name, title, selector, label), ...ALL, allValue: ".*", refresh: ON_LOAD };
}

export function textBox(name: string, title: string, description: string, value = ""): VariableJson {
  return { name, label: title, description, type: "textbox", query: value, current: { text: value, value } };
}

// A hidden variable is worked out anew each time, so it stays out of the URL.
function hidden(name: string, description: string, query: string, regex: string): VariableJson {
  return { ...fromQuery(name, query), description, regex, hide: HIDDEN, skipUrlSync: true };
}

/** All values of a label. */
export function hiddenValues(name: string, description: string, selector: string, label: string): VariableJson {
  return { ...hidden(name, description, `label_values(${selector}, ${label})`, ""), ...ALL };
}

/** The label `result` of a query's only series. */
export function hiddenText(name: string, description: string, query: string): VariableJson {
  return hidden(name, description, `query_result(${query})`, '/result="([^"]*)"/');
}

/** A query's only value, as a whole number. */
export function hiddenNumber(name: string, description: string, query: string): VariableJson {
  return hidden(name, description, `query_result(ceil(${query}))`, "/ ([0-9]+) [0-9]+$/");
}

/** The job ids in a query's result. `idMatcher` selects them. */
export function hiddenJobIds(name: string, description: string, query: string): VariableJson {
  // The list always has 0, which is no job's id. An empty one would make Prometheus look at every job's series.
  const neverEmpty = `(${query}) or ${withLabel("vector(1)", JOB, "0")}`;
  return { ...hidden(name, description, `query_result(${neverEmpty})`, `/${JOB}="([0-9]+)"/`), ...ALL };
}

/** Prometheus looks up a plain list of alternatives in its index, however many jobs it holds. */
export function idMatcher(variable: string): string {
  return `${JOB}=~"\${${variable}:pipe}"`;
}

export const COMMON_VARIABLES: VariableJson[] = [
  { name: "datasource", label: "Data source", type: "datasource", query: "prometheus" },
  {
    ...chooseOne("cluster", "Cluster", "jobwatt_build_info", "cluster"),
    description: "Empty where series have no cluster label.",
  },
];
