// Builds the pieces of PromQL that all dashboards share. Every query must mean the same to Prometheus 2,
// Prometheus 3 and VictoriaMetrics. So the left side of an `or on` must come from arithmetic or topk, and in a graph it must
// be the same at every step: VictoriaMetrics 1.79 fills in a filtered series from the right, under its old labels.

export const JOULES_IN_A_KWH = "3.6e6";

/** The labels that tell one node's exporter from the others. */
export const NODE = "job, instance";
export const JOB = "slurm_job_id";
export const JOB_ON_NODE = `${NODE}, ${JOB}`;

/** A selector within the chosen cluster. A name that has a "(" is a regular expression for several metrics. */
export function select(name: string, ...matchers: string[]): string {
  const all = ['cluster="$cluster"', ...matchers].join(", ");
  return name.includes("(") ? `{__name__=~"${name}", ${all}}` : `${name}{${all}}`;
}

// Power and energy always include GPUs, as they do in `jobwatt job`.
export const JOB_ENERGY = "jobwatt_job_(gpu_)?energy_joules_total";
export const JOB_POWER = "jobwatt_job_(gpu_)?power_watts";
export const STEP_ENERGY = "jobwatt_step_(gpu_)?energy_joules_total";
export const STEP_POWER = "jobwatt_step_(gpu_)?power_watts";
export const METER_ENERGY = "jobwatt_(rapl|gpu)_energy_joules_total";

export function withLabel(series: string, label: string, value: string): string {
  return `label_replace(${series}, "${label}", "${value}", "", "")`;
}

/**
 * Changes a label where `source` matches. The series must already have `label`: if they do not, and nothing
 * matches, VictoriaMetrics 1.79 gives it the value of some other label.
 */
export function rewrite(series: string, label: string, pattern: string, value: string, source = label): string {
  return `label_replace(${series}, "${label}", "${value}", "${source}", "${pattern}")`;
}

/** Divides by a number that may be 0, which gives no result instead of an infinite one. */
export function ratio(numerator: string, denominator: string): string {
  return `((${numerator}) / ((${denominator}) > 0))`;
}
