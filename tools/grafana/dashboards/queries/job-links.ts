// Gives jobs the labels that a table or a link needs: the owner, the id as sacct shows it, and the times.

import { RUN_START } from "./job-totals.ts";
import { JOB, rewrite, select, withLabel } from "./promql.ts";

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

/** Where the jobs' owners and times are looked for. */
export interface LinkScope {
  /** Matchers for the job id, and for a node's series. */
  ids?: string[];
  node?: string[];
  window: string;
  /** Whether the result is for a graph, all of whose points must have the same labels. */
  forGraph?: boolean;
}

export class JobLinks {
  constructor(private readonly scope: LinkScope) {}

  private over(operation: string, name: string): string {
    const { ids = [], node = [], window, forGraph } = this.scope;
    const selector = select(name, ...ids, ...(name.startsWith("jobwatt_slurm_") ? [] : node));
    return `${operation}_over_time(${selector}[${window}]${forGraph ? " @ end()" : ""})`;
  }

  /** One series of 1 for each of `jobs`, which must be of 1 too and have only the label slurm_job_id. */
  private withOwner(jobs: string): string {
    // A job that was requeued to another account has two series. The one that is still published wins.
    const { ids = [], forGraph } = this.scope;
    const current = `${select("jobwatt_slurm_job_info", ...ids)}${forGraph ? " @ end()" : ""} == 1`;
    const info = `topk by (${JOB}) (1, 2 * (${current}) or ${this.over("max", "jobwatt_slurm_job_info")})`;
    const labels = `${OWNER}, ${POSITION.join(", ")}`;
    const known = `group by (${JOB}, ${labels}) (${info} and on (${JOB}) ${jobs})`;
    return `group by (${JOB}, id, ${OWNER}) (${withSacctId(`${known} or on (${JOB}) ${jobs}`)})`;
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
   * One series of 1 for each of `jobs`, with its owner, `id`, and the labels `from` and `to` in the form of a
   * dashboard's URL. `to` leaves time for the job's final values to be scraped.
   */
  labelled(jobs: string, allAreRunning = false): string {
    const each = `group by (${JOB}) (${jobs})`;
    const asLabel = (label: string, seconds: string): string =>
      `count_values by (${JOB}) ("${label}", 1000 * round(${seconds} and ${each}))`;
    const now = withLabel(each, "to", "now");
    const to = allAreRunning ? now : `${asLabel("to", `${this.end()} + 90`)} or on (${JOB}) ${now}`;
    const from = `${asLabel("from", `${this.start()} - 30`)} or on (${JOB}) ${withLabel(each, "from", "now-24h")}`;
    return `${this.withOwner(each)} * on (${JOB}) group_left (from) (${from}) * on (${JOB}) group_left (to) (${to})`;
  }
}
