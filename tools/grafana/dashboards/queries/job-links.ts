// Gives jobs the labels that a table or a link needs: the owner, the id as sacct shows it, and the times.

import { type JobScope, RUN_START, inScope } from "./job-totals.ts";
import { JOB, rewrite } from "./promql.ts";

const INFO = "jobwatt_slurm_job_info";
const POSITION = ["slurm_array_job_id", "slurm_array_task_id", "slurm_het_job_id", "slurm_het_job_offset"];
const OWNER = "slurm_user, slurm_account, slurm_partition, slurm_job_name";

/** Adds the label `id`, such as 123_4 for an element of an array, or 123+1 for a heterogeneous job's component. */
export function withSacctId(info: string): string {
  const labels = [...POSITION, JOB].map((label) => `"${label}"`).join(", ");
  const joined = `label_join(${info}, "id", "_", ${labels})`;
  const ofArray = rewrite(joined, "id", "([0-9]+_[0-9]+)_.*", "$1");
  const ofHeterogeneous = rewrite(ofArray, "id", "__([0-9]+)_([0-9]+)_.*", "$1+$2");
  return rewrite(ofHeterogeneous, "id", "_.*_([0-9]+)", "$1");
}

export class JobLinks {
  /**
   * A graph has all of a node's jobs, and all its points get the labels of its end. Reading the cluster role's
   * series for every job would take seconds, so a graph reads them only for the jobs of `listedForGraph`.
   */
  constructor(
    private readonly scope: JobScope,
    private readonly listedForGraph?: JobScope,
  ) {}

  private over(operation: string, name: string, window?: string): string {
    const scope = (name.startsWith("jobwatt_slurm_") && this.listedForGraph) || this.scope;
    return `${operation}_over_time(${inScope(scope, name)}[${window ?? scope.window}]${this.listedForGraph ? " @ end()" : ""})`;
  }

  /** One series of 1 for each job, with the labels of its latest run. */
  private withOwner(): string {
    const { jobs, step, subquery } = this.scope;
    const listed = this.over("max", INFO);
    // A job that was requeued to another account or partition has a series for each.
    const lastListed = `max_over_time(${subquery(`time() * ${this.over("max", INFO, step)}`)}) or ${listed}`;
    const onNodes = `group by (${JOB}) (${this.over("max", "jobwatt_job_start_time_seconds")})`;
    const isOfOneNode = jobs.some((matcher) => !matcher.startsWith(JOB));
    const info = `(${this.listedForGraph ? listed : lastListed})${isOfOneNode ? ` and on (${JOB}) ${onNodes}` : ""}`;
    const known = `group by (${JOB}, ${OWNER}, ${POSITION.join(", ")}) (topk by (${JOB}) (1, ${info}))`;
    return `group by (${JOB}, id, ${OWNER}) (${withSacctId(`${known} or on (${JOB}) ${onNodes}`)})`;
  }

  /** The Unix time of each job's first start. The cluster role knows of runs on every node. */
  start(): string {
    const starts = ["jobwatt_slurm_job_start_time_seconds", "jobwatt_job_start_time_seconds"];
    return `min by (${JOB}) (${starts.map((name) => this.over("min", name)).join(" or ")})`;
  }

  /** The Unix time of each job's last end, unless it has started again since. */
  end(): string {
    const ends = ["jobwatt_slurm_job_end_time_seconds", "jobwatt_job_end_time_seconds"];
    const byNodes = `max by (${JOB}) (${this.over("last", RUN_START)})`;
    const starts = `max by (${JOB}) (${this.over("max", "jobwatt_slurm_job_start_time_seconds")}) or ${byNodes}`;
    return `(max by (${JOB}) (${ends.map((name) => this.over("max", name)).join(" or ")}) >= (${starts}))`;
  }

  /**
   * One series of 1 for each job, with its owner, `id`, and the labels `from` and `to` in the form of a
   * dashboard's URL. `to` leaves time for the job's final values to be scraped.
   */
  labelled(): string {
    const asLabel = (label: string, seconds: string): string =>
      `count_values by (${JOB}) ("${label}", 1000 * round(${seconds}))`;
    const from = asLabel("from", `${this.start()} - 30`);
    // A job without an end counts as ending at 0, which stands for the present.
    const to = rewrite(asLabel("to", `${this.end()} + 90 or 0 * ${this.start()}`), "to", "0", "now");
    return `${this.withOwner()} * on (${JOB}) group_left (from) ${from} * on (${JOB}) group_left (to) ${to}`;
  }
}
