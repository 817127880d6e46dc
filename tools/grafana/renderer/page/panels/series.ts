// What graphs and state timelines share: finding the series in a panel's frames.

import { FieldType, getFieldDisplayName, getFieldSeriesColor, type DataFrame, type Field } from "@grafana/data";
import { config } from "@grafana/runtime";
import type { HideableFieldConfig } from "@grafana/schema";

import type { ShownSeries } from "../../protocol.ts";
import { finite, showLinks } from "./common.tsx";

export interface FoundSeries {
  time: Field<number>;
  field: Field;
  shown: ShownSeries;
}

export function findSeries(frames: DataFrame[], types: FieldType[]): FoundSeries[] {
  return frames.flatMap((frame) => {
    const time = frame.fields.find((field) => field.type === FieldType.time) as Field<number> | undefined;
    if (!time || frame.length === 0) {
      return [];
    }
    return frame.fields
      .filter((field) => types.includes(field.type) && !(field.config.custom as HideableFieldConfig).hideFrom?.viz)
      .map((field) => {
        const shown: ShownSeries = {
          name: getFieldDisplayName(field, frame, frames),
          color: getFieldSeriesColor(field, config.theme2).color,
          points: time.values.map((at, index) => [at, finite(field.values[index])]),
          links: showLinks(field.getLinks?.({ valueRowIndex: frame.length - 1 })),
        };
        return { time, field, shown };
      });
  });
}
