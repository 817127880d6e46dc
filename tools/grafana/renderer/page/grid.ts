// The measures of Grafana's grid, in pixels.

import type { GridPos } from "@grafana/schema";

export const COLUMNS = 24;
export const ROW_HEIGHT = 30;
export const GAP = 8;
export const MARGIN = 16;

export function panelWidth({ w }: GridPos, windowWidth: number): number {
  return Math.round(((windowWidth - 2 * MARGIN + GAP) * w) / COLUMNS - GAP);
}

/** Moves each item up until it meets another, as Grafana does, and returns the items with their places in CSS. */
export function pack<T extends { gridPos: GridPos }>(items: T[]): (T & { gridArea: string })[] {
  const bottoms = new Array<number>(COLUMNS).fill(0);
  return items
    .toSorted((a, b) => a.gridPos.y - b.gridPos.y || a.gridPos.x - b.gridPos.x)
    .map((item) => {
      const { x, w, h } = item.gridPos;
      const top = Math.max(...bottoms.slice(x, x + w));
      bottoms.fill(top + h, x, x + w);
      return { ...item, gridArea: `${top + 1} / ${x + 1} / span ${h} / span ${w}` };
    });
}
