// What jobs used from their start, with the definitions of `jobwatt job` (src/commands/job/figures.rs).
//
// A job's counters start at 0, so a total is normally a counter's highest value. A *run* is one start of a
// job, and a requeued job has several.

import { JOB, JOB_ENERGY, JOB_ON_NODE, ratio, select } from "./promql.ts";

const START = "jobwatt_job_start_time_seconds";
export const RUN_START = "jobwatt_job_(run_)?start_time_seconds";

/** Which jobs are added up, and over which time. */
export interface JobScope {
  /** The matchers that choose the jobs. */
  jobs: string[];
  /** How far back their series are read. */
  window: string;
  /** Wraps an expression in a subquery over the time in which the jobs ran. */
  subquery: (expression: string) => string;
  /** That subquery's step. */
  step: string;
}

/** A selector for the scope's jobs. The cluster role's series take no matcher that is meant for a node. */
export function inScope(scope: JobScope, name: string, ...more: string[]): string {
  const fits = (matcher: string): boolean => matcher.startsWith(JOB) || !name.startsWith("jobwatt_slurm_");
  return select(name, ...scope.jobs.filter(fits), ...more);
}

export class JobTotals {
  constructor(readonly scope: JobScope) {}

  series(name: string, ...matchers: string[]): string {
    return inScope(this.scope, name, ...matchers);
  }

  highest(name: string, ...matchers: string[]): string {
    return `max_over_time(${this.series(name, ...matchers)}[${this.scope.window}])`;
  }

  last(name: string, offset = ""): string {
    return `last_over_time(${this.series(name)}[${this.scope.window}]${offset && ` offset ${offset}`})`;
  }

  /** The cluster role's figure for each job. */
  bySlurm(name: string): string {
    return `max by (${JOB}) (${this.highest(name)})`;
  }

  /**
   * The query for the variable `requeued_ids`, which has the jobs that ran more than once on one node. Only
   * these pay for the subquery in `counted`.
   */
  requeuedJobs(): string {
    return `group by (${JOB}) (${this.restarted(this.scope.jobs, true)})`;
  }

  /** The jobs, by node, whose counters or whose steps' counters may have started from 0 again. */
  private restarted(jobs: string[], forSteps: boolean): string {
    const window = this.scope.window;
    // A reboot between two runs gives the job a new start time. VictoriaMetrics rounds values, so a change
    // must be more than a trace.
    const rebooted = `stddev_over_time(${select(START, ...jobs)}[${window}]) > 0.1`;
    // Without a reboot the job's counters go on, but a step's start anew once it has left the metrics.
    const requeued = `max_over_time(${select("jobwatt_job_run_start_time_seconds", ...jobs)}[${window}])`;
    return forSteps ? `${rebooted} or ${requeued}` : rebooted;
  }

  /**
   * Each series' total over all runs. Where a counter started from 0 again, that is its last value plus the
   * value before each fall. increase() cannot be used, because it misses a counter's first value and
   * extrapolates.
   */
  counted(name: string): string {
    const { window, step, subquery } = this.scope;
    const others = this.scope.jobs.filter((matcher) => !matcher.startsWith(JOB));
    const requeued = [...others, `${JOB}=~"\${requeued_ids:pipe}"`];
    const counter = select(name, ...requeued);
    const beforeFall = `last_over_time(${counter}[${window}] offset ${step}) > 1.001 * min_over_time(${counter}[${step}])`;
    const withEarlierRuns = `last_over_time(${counter}[${window}]) + sum_over_time(${subquery(beforeFall)})`;
    const restarted = this.restarted(requeued, name.startsWith("jobwatt_step_"));
    return `(${withEarlierRuns} and on (${JOB_ON_NODE}) (${restarted}) or ${this.highest(name)})`;
  }

  /** A counter's total, summed by the given labels. */
  total(name: string, by = ""): string {
    return `sum by (${by}) (${this.counted(name)})`;
  }

  energy(by = ""): string {
    return this.total(JOB_ENERGY, by);
  }

  /**
   * CPUs held times the time for which they were held, for each job on each node. A node takes a job without
   * a cpuset to hold all of its CPUs, so Slurm's number counts for such a job.
   */
  heldCpuSeconds(): string {
    const cpusOnEachNode = `(${this.bySlurm("jobwatt_slurm_job_cpus")} / ${this.bySlurm("jobwatt_slurm_job_nodes")})`;
    const confined = this.confined(this.total("jobwatt_job_allocated_cpu_seconds_total", JOB_ON_NODE));
    return `(${confined} or ${this.elapsedOnEachNode()} * on (${JOB}) group_left () ${cpusOnEachNode})`;
  }

  private confined(series: string): string {
    return `${series} unless on (${JOB_ON_NODE}) ${this.highest("jobwatt_job_estimated_seconds_total", 'reason="unconfined"')}`;
  }

  /** The series of jobwatt 0.1.0, which a store may still hold, have only the time that was measured. */
  elapsedOnEachNode(): string {
    const measured = `sum by (${JOB_ON_NODE}) (${this.highest("jobwatt_job_measured_seconds_total")})`;
    return `(${this.total("jobwatt_job_elapsed_seconds_total", JOB_ON_NODE)} or ${measured})`;
  }

  /** Leaves out a counter where neither the node, by `onNode`, nor the cluster role says what the job held. */
  private whereHeldIsKnown(name: string, onNode: string, bySlurm: string): string {
    const listed = `${this.highest(START)} and on (${JOB}) ${this.highest(bySlurm)}`;
    return `${this.counted(name)} and on (${JOB_ON_NODE}) (${onNode} or ${listed})`;
  }

  /** CPU time as a share of what the CPUs could have supplied, on the nodes that know both. */
  cpuEfficiency(by = ""): string {
    const name = "jobwatt_job_cpu_seconds_total";
    const confined = this.confined(this.highest("jobwatt_job_allocated_cpu_seconds_total"));
    const used = this.whereHeldIsKnown(name, confined, "jobwatt_slurm_job_cpus");
    const held = `${this.heldCpuSeconds()} and on (${JOB_ON_NODE}) ${this.highest(name)}`;
    return ratio(`sum by (${by}) (${used})`, `sum by (${by}) (${held})`);
  }

  /** The share of the time for which RAPL's energy is known, on the nodes that have any. */
  measuredShare(by = ""): string {
    const measured = "jobwatt_job_measured_seconds_total";
    const elapsed = `${this.elapsedOnEachNode()} and on (${JOB_ON_NODE}) ${this.highest("jobwatt_job_energy_joules_total")}`;
    return `clamp_max(${ratio(this.total(measured, by), `sum by (${by}) (${elapsed})`)}, 1)`;
  }

  /** Energy over `elapsed`. RAPL's part is scaled up by the time for which it was not measured. */
  averagePower(elapsed: string, by = ""): string {
    const rapl = ratio(this.total("jobwatt_job_energy_joules_total", by), this.measuredShare(by));
    const gpu = this.total("jobwatt_job_gpu_energy_joules_total", by);
    // The label keeps the two apart until they are summed, so that either may be absent.
    return ratio(`sum by (${by}) (${rapl} or label_replace(${gpu}, "meter", "gpu", "", ""))`, elapsed);
  }

  /** The mean clock rate, weighted by CPU time. `level` is job or step. */
  averageClock(level: string, by = ""): string {
    const each = level === "step" ? `${JOB_ON_NODE}, slurm_step_id` : JOB_ON_NODE;
    const clock = `max by (${each}) (${this.last(`jobwatt_${level}_cpu_frequency_average_hertz`)})`;
    const cpuTime = `sum by (${each}) (${this.highest(`jobwatt_${level}_cpu_seconds_total`)})`;
    return ratio(`sum by (${by}) (${clock} * ${cpuTime})`, `sum by (${by}) (${cpuTime} and ${clock})`);
  }

  /** When each job's latest run began on each node. */
  latestStart(offset = ""): string {
    return `max by (${JOB_ON_NODE}) (${this.last(RUN_START, offset)})`;
  }

  /**
   * The latest time at which each job is known to have run on each node. A node that failed never publishes
   * an end. For a requeued job that is still running, the result is too late by its earlier runs.
   */
  lastActive(offset = ""): string {
    const ofEach = (name: string): string => `max by (${JOB_ON_NODE}) (${this.last(name, offset)})`;
    const start = this.latestStart(offset);
    return `(${ofEach("jobwatt_job_end_time_seconds")} >= ${start} or ${start} + ${ofEach("jobwatt_job_(elapsed|measured)_seconds_total")})`;
  }

  firstStart(): string {
    return `min_over_time(${this.series(START)}[${this.scope.window}])`;
  }

  /** The time in which any of the jobs ran on any node: from the first start to the last end, less the waits. */
  elapsed(): string {
    const { step, subquery } = this.scope;
    // Each step of the subquery looks at the runs that began in one step's time, a minute earlier. By then
    // every node has been scraped. The wait is from the end of all older runs to the first of those starts.
    const [from, to] = [`time() - 60 - ${step.replace(/s$/, "")}`, "time() - 60"];
    const start = this.latestStart();
    const endOfEarlierRun = `max by (${JOB_ON_NODE}) (${this.last("jobwatt_job_end_time_seconds", "1m")}) < ${start}`;
    const older = `${this.lastActive()} and ${start} <= ${from} or ${endOfEarlierRun} or ${this.lastActive(`1m${step}`)}`;
    const wait = `min(${start} > ${from} <= ${to}) - max(${older}) > 0`;
    const span = `clamp_max(max(${this.lastActive()}), scalar(vector(time()))) - min(${this.firstStart()})`;
    // If one job had all its runs on the same nodes, they have counted its time exactly.
    const onOtherNodes = `${this.highest(START)} unless ${this.highest("jobwatt_job_run_start_time_seconds")}`;
    const isOneJob = `count(group by (${JOB}) (${this.highest(START)})) == 1`;
    const beganTogether = `max(${this.highest(START)}) - min(${this.highest(START)}) < 60`;
    const counted = `max(${this.counted("jobwatt_job_elapsed_seconds_total")}) and ${isOneJob} and ${beganTogether} unless on () (${onOtherNodes})`;
    return `(${counted} or ${span} - (sum_over_time(${subquery(wait)}) or vector(0)))`;
  }

  /** The highest share of its limit that the memory reached on any node. */
  memoryShare(by = ""): string {
    return `max by (${by}) (${this.memoryShareOnEachNode()})`;
  }

  private memoryShareOnEachNode(): string {
    return ratio(this.highest("jobwatt_job_memory_peak_bytes"), this.highest("jobwatt_job_memory_limit_bytes"));
  }

  /** The peak of memory on the node that came closest to its limit, or without limits the highest peak. */
  memoryPeak(by = ""): string {
    const [peak, share] = [this.highest("jobwatt_job_memory_peak_bytes"), this.memoryShareOnEachNode()];
    const fullest = `${share} >= on (${by}) group_left () max by (${by}) (${share})`;
    return `(max by (${by}) (${peak} and ${fullest}) or max by (${by}) (${peak}))`;
  }

  /** The GPUs that each job held in one run. A requeued job's nodes cannot be added up, so Slurm's count comes first. */
  gpusHeld(): string {
    return `(${this.bySlurm("jobwatt_slurm_job_gpus")} or sum by (${JOB}) (${this.highest("jobwatt_job_gpus_held")}) > 0)`;
  }

  /** The share of the time for which the jobs' GPUs were busy, where the driver says. */
  gpuBusyShare(by = ""): string {
    const name = "jobwatt_job_gpu_busy_seconds_total";
    const elapsed = this.total("jobwatt_job_elapsed_seconds_total", JOB_ON_NODE);
    const byProlog = `${elapsed} * max by (${JOB_ON_NODE}) (${this.highest("jobwatt_job_gpus_held")})`;
    const onEachNode = `(${this.bySlurm("jobwatt_slurm_job_gpus")} / ${this.bySlurm("jobwatt_slurm_job_nodes")})`;
    const held = `(${byProlog} or ${elapsed} * on (${JOB}) group_left () ${onEachNode}) and on (${JOB_ON_NODE}) ${this.highest(name)}`;
    const busy = this.whereHeldIsKnown(name, this.highest("jobwatt_job_gpus_held"), "jobwatt_slurm_job_gpus");
    return ratio(`sum by (${by}) (${busy})`, `sum by (${by}) (${held})`);
  }
}
