// Reads what a user typed into a text box. The text goes into a query only percent-encoded, so that quotes
// and backslashes stay text. In the patterns, %20 is a space, %2B a plus and %2C a comma.

import { withSacctId } from "./job-links.ts";
import { JOB, rewrite, select, withLabel } from "./promql.ts";

/** A series whose label `result` is `value` where the text matches `pattern`, and `otherwise` if it does not. */
function parse(variable: string, pattern: string, value: string, otherwise: string): string {
  const typed = withLabel(withLabel("vector(1)", "typed", `\${${variable}:percentencode}`), "result", otherwise);
  return rewrite(typed, "result", `(?:%20)*${pattern}(?:%20)*`, value, "typed");
}

/** A decimal number such as 0.25, "0,25" or "-0.02 EUR". Anything else is NaN, and so is the ambiguous 1,000. */
export function typedNumber(variable: string): string {
  // Leading zeros are dropped, because PromQL would take such a number for an octal one.
  const number = parse(variable, "(-?)0*([0-9]+)(?:(?:[.]|%2C)([0-9]+))?(?:%20)*[A-Za-z]*", "$1$2.${3}0", "NaN");
  return rewrite(number, "result", "(?:%20)*-?[1-9][0-9]*%2C[0-9]{3}(?:[^0-9].*)?", "NaN", "typed");
}

// Grafana decodes a link's URL once too often, so the "+" of 123+1 arrives as a space.
const JOB_ID = "(([0-9]+)(?:(?:_|%2B|%20)[0-9]+)?)";

/** The number at the start of an id such as 123, 123_4 or 123+1. It is 0 if nothing is typed, and 1 if no id is. */
export function typedBaseId(variable: string): string {
  return rewrite(parse(variable, JOB_ID, "$2", "1"), "result", "(?:%20)*", "0", "typed");
}

/** The raw ids of the jobs that the id means. As in `jobwatt job`, 123 means all parts of the array 123. */
export function typedRawIds(variable: string, window: string): string {
  const typed = rewrite(withLabel(parse(variable, JOB_ID, "$1", "none"), "id", "none"), "id", "(.*)", "$1", "result");
  const asked = rewrite(typed, "id", "([0-9]+)%2[B0]([0-9]+)", "$1+$2");
  const info = (label: string): string =>
    `max_over_time(${select("jobwatt_slurm_job_info", `${label}="$base_id"`)}[${window}])`;
  const parts = `(${info("slurm_array_job_id")} or ${info("slurm_het_job_id")})`;
  const whole = `${withLabel(parts, "id", "$base_id")} or ${withLabel(withLabel("vector(1)", JOB, "$base_id"), "id", "$base_id")}`;
  return `group by (${JOB}) ((${withSacctId(parts)} or ${whole}) and on (id) ${asked})`;
}
