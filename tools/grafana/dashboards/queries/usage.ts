// What accounts and users used in the time range, from the series of alerts/usage.rules.yml.

import { ratio, select } from "./promql.ts";

export const OWNERS_POWER = "association:jobwatt_job_(gpu_)?power_watts:sum";

export class Usage {
  constructor(private readonly owners: string[] = []) {}

  /** `quantity` is the middle of a recorded series' name, such as energy_joules. */
  total(quantity: string, by = ""): string {
    const series = select(`association:jobwatt_job_${quantity}:increase4m`, ...this.owners);
    return `sum by (${by}) (sum_over_time(${series}[$__range]))`;
  }

  cpuEfficiency(by = ""): string {
    return this.busyShare("held_cpu_seconds", "cpu_seconds", by);
  }

  gpuBusyShare(by = ""): string {
    return this.busyShare("held_gpu_seconds", "gpu_busy_seconds", by);
  }

  unusedCpuHours(by = ""): string {
    return this.unusedHours("held_cpu_seconds", "cpu_seconds", by);
  }

  idleGpuHours(by = ""): string {
    return this.unusedHours("held_gpu_seconds", "gpu_busy_seconds", by);
  }

  // The rules record no zeros, and count what is held only where its use is known.
  private busyShare(held: string, busy: string, by: string): string {
    return ratio(`${this.total(busy, by)} or 0 * ${this.total(held, by)}`, this.total(held, by));
  }

  private unusedHours(held: string, busy: string, by: string): string {
    return `clamp_min(${this.total(held, by)} - ${this.total(busy, by)} or ${this.total(held, by)}, 0) / 3600`;
  }

  /** The power of the ten owners, by `label`, whose jobs drew the most in the time range. */
  powerOfLargest(label: string): string {
    const energy = select("association:jobwatt_job_energy_joules:increase4m", ...this.owners);
    const largest = `topk(10, sum by (${label}) (sum_over_time(${energy}[$__range] @ end())))`;
    return `sum by (${label}) (${select(OWNERS_POWER, ...this.owners)}) and ${largest}`;
  }
}

/** The share of the time range for which the rules ran. A range's first and last evaluation may fall outside it. */
export const TIME_RECORDED = `clamp_max((count_over_time(${select("cluster:jobwatt_usage_recorded:info")}[$__range]) + 1) * 240 / $__range_s, 1)`;
