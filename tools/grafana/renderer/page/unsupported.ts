// Finds what a dashboard uses and the renderer does not know. Grafana's libraries would skip most of it silently.

import { fieldColorModeRegistry, fieldMatchers, standardTransformersRegistry } from "@grafana/data";

import type { DashboardJson, PanelJson } from "./dashboard-json.ts";
import { panelPlugins } from "./panels/index.tsx";
import { RENAMED_PROPERTIES } from "./panels/table.tsx";

const PANEL_KEYS = ["repeat", "timeFrom", "timeShift", "libraryPanel"];

/** Lists the properties in `value` by their ids, such as `custom.lineWidth`, and stops at those that are known. */
function properties(value: unknown, id: string, isKnown: (id: string) => boolean): { id: string; value?: unknown }[] {
  if (isKnown(id) || typeof value !== "object" || value === null || Array.isArray(value)) {
    return [{ id, value }];
  }
  return Object.entries(value).flatMap(([key, inner]) => properties(inner, id ? `${id}.${key}` : key, isKnown));
}

function* unknownInPanel(panel: PanelJson): Generator<string> {
  yield* PANEL_KEYS.filter((key) => key in panel).map((key) => `setting ${key}`);
  if (panel.type === "row") {
    return;
  }
  const registry = panelPlugins.get(panel.type)?.fieldConfigRegistry;
  if (!registry) {
    yield `panel type ${panel.type}`;
    return;
  }
  for (const { id } of panel.transformations ?? []) {
    if (!standardTransformersRegistry.getIfExists(id)) {
      yield `transformation ${id}`;
    }
  }
  for (const { format = "time_series", instant, range } of panel.targets ?? []) {
    if (format !== "time_series" && format !== "table") {
      yield `format ${format}`;
    }
    if (instant && range) {
      yield "kind of query that is both instant and range";
    }
  }

  const { defaults = {}, overrides = [] } = panel.fieldConfig ?? {};
  yield* overrides
    .filter(({ matcher }) => !fieldMatchers.getIfExists(matcher.id))
    .map((o) => `matcher ${o.matcher.id}`);
  const isKnown = (id: string) => registry.getIfExists(id) !== undefined;
  const overridden = overrides
    .flatMap((override) => override.properties)
    .map((property) => ({
      ...property,
      id: (panel.type === "table" && RENAMED_PROPERTIES[property.id]) || property.id,
    }));
  for (const { id, value } of [...properties(defaults, "", isKnown), ...overridden]) {
    if (!isKnown(id)) {
      yield `field property ${id}`;
    } else if (id === "color" && !fieldColorModeRegistry.getIfExists((value as { mode?: string }).mode)) {
      yield `color ${JSON.stringify(value)}`;
    }
  }
}

export function unsupported(dashboard: DashboardJson): string[] {
  return dashboard.panels
    .flatMap((panel) => [panel, ...(panel.panels ?? [])])
    .flatMap((panel) =>
      [...unknownInPanel(panel)].map((what) => `panel "${panel.title}": the renderer does not know the ${what}`),
    );
}
