import { cacheFieldDisplayNames, type DataFrame, type PanelModel, type PanelProps } from "@grafana/data";
import type { TableCellHeight } from "@grafana/schema";
import { TableNG } from "@grafana/ui/unstable";
import { applySort, getColumnTypes, getDisplayName, getVisibleFields } from "grafana-table-utils";

import type { ShownTable, ShownValue } from "../../protocol.ts";
import { customProperties } from "../field-properties.ts";
import { NoValue, noValueText, showValue, type PanelType } from "./common.tsx";

interface TableOptions {
  showHeader?: boolean;
  cellHeight?: TableCellHeight;
  sortBy?: { displayName: string; desc?: boolean }[];
}

/** Grafana 13 renames these properties in a table's overrides when it loads the panel. */
export const RENAMED_PROPERTIES: Record<string, string> = { "custom.hidden": "custom.hideFrom.viz" };

/** A longer table draws only the rows that are in view, so only those are checked for text that is cut off. */
const MOST_ROWS_DRAWN = 100;

function shownFrame({ data }: PanelProps<TableOptions>): DataFrame | undefined {
  cacheFieldDisplayNames(data.series);
  return data.series.some((frame) => frame.fields.length > 0) ? data.series[0] : undefined;
}

function Table(props: PanelProps<TableOptions>) {
  const { width, height, options, fieldConfig, timeRange } = props;
  const frame = shownFrame(props);
  return frame ? (
    <TableNG
      {...{ width, height, fieldConfig, timeRange }}
      data={frame}
      noHeader={options.showHeader === false}
      cellHeight={options.cellHeight}
      sortBy={options.sortBy}
      noValue={fieldConfig.defaults.noValue}
      enableVirtualization={frame.length > MOST_ROWS_DRAWN}
    />
  ) : (
    <NoValue {...props} />
  );
}

function readRows(frame: DataFrame, { sortBy = [] }: TableOptions): ShownValue[][] {
  const fields = getVisibleFields(frame.fields);
  const records = Array.from({ length: frame.length }, (_, index) => ({
    __depth: 0,
    __index: index,
    ...Object.fromEntries(frame.fields.map((field) => [getDisplayName(field), field.values[index] as string | number])),
  }));
  const order = sortBy
    .filter(({ displayName }) => frame.fields.some((field) => getDisplayName(field) === displayName))
    .map(({ displayName, desc }) => ({
      columnKey: displayName,
      direction: desc ? ("DESC" as const) : ("ASC" as const),
    }));
  return applySort(records, frame.fields, order, getColumnTypes(frame.fields), false).map(({ __index: index }) =>
    fields.map((field) => showValue(field.display!(field.values[index]), field.getLinks?.({ valueRowIndex: index }))),
  );
}

/** Whether some of a cell's text lies outside a box that clips it. */
function isCutOff(cell: Element, grid: Element): boolean {
  const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (texts.nextNode()) {
    range.selectNodeContents(texts.currentNode);
    const text = range.getBoundingClientRect();
    for (let box = texts.currentNode.parentElement; box && grid.contains(box); box = box.parentElement) {
      const { left, right } = box.getBoundingClientRect();
      if ((text.left < left - 0.5 || text.right > right + 0.5) && getComputedStyle(box).overflowX !== "visible") {
        return true;
      }
    }
  }
  return false;
}

function readFit(grid: Element, columns: string[]): Pick<ShownTable, "overflows" | "cutOff"> {
  const cutOff = [...grid.querySelectorAll("[role=columnheader], [role=gridcell]")]
    .filter((cell) => isCutOff(cell, grid))
    .map((cell) => ({
      column: columns[Number(cell.ariaColIndex) - 1] ?? "",
      text: cell.textContent ?? "",
      header: cell.role === "columnheader",
    }));
  return { overflows: grid.scrollWidth > grid.clientWidth + 1, cutOff };
}

export const table: PanelType<TableOptions> = {
  Component: Table,
  configure(plugin) {
    const useCustomConfig = customProperties({
      align: "auto",
      cellOptions: { type: "auto" },
      filterable: undefined,
      "hideFrom.viz": undefined,
      inspect: false,
      minWidth: undefined,
      width: undefined,
      wrapHeaderText: undefined,
      wrapText: undefined,
    });
    plugin.useFieldConfig({ useCustomConfig }).setMigrationHandler((panel: PanelModel<TableOptions>) => {
      for (const property of panel.fieldConfig.overrides.flatMap((override) => override.properties)) {
        property.id = RENAMED_PROPERTIES[property.id] ?? property.id;
      }
      return panel.options;
    });
  },
  read(props, element) {
    const frame = shownFrame(props);
    if (!frame) {
      return { noValue: noValueText(props), table: { columns: [], rows: [], overflows: false, cutOff: [] } };
    }
    const grid = element.querySelector("[role=grid]");
    if (!grid) {
      return undefined;
    }
    const columns = getVisibleFields(frame.fields).map(getDisplayName);
    const hidesRows = props.data.series.slice(1).some((other) => other.length > 0);
    return {
      table: { columns, rows: readRows(frame, props.options), ...readFit(grid, columns) },
      noValue: frame.length === 0 ? (props.fieldConfig.defaults.noValue ?? "No rows") : undefined,
      errors: hidesRows ? ["the table shows only the first of several frames. Merge or join them"] : [],
    };
  },
};
