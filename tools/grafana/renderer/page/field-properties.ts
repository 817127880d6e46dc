// The properties that a panel's `fieldConfig` may set. Grafana's libraries drop any that is not registered.

import {
  displayNameOverrideProcessor,
  FieldType,
  identityOverrideProcessor,
  numberOverrideProcessor,
  stringOverrideProcessor,
  ThresholdsMode,
  type Field,
  type FieldConfigEditorBuilder,
  type FieldConfigPropertyItem,
} from "@grafana/data";

function property(id: string, more: Partial<FieldConfigPropertyItem> = {}): FieldConfigPropertyItem {
  const noEditor = { editor: () => null, override: () => null };
  return { id, path: id, name: id, ...noEditor, process: identityOverrideProcessor, shouldApply: () => true, ...more };
}

export function standardProperties(): FieldConfigPropertyItem[] {
  const numeric = { process: numberOverrideProcessor, shouldApply: (field: Field) => field.type === FieldType.number };
  const steps = [
    { value: -Infinity, color: "green" },
    { value: 80, color: "red" },
  ];
  return [
    ...["unit", "color", "links", "fieldMinMax", "filterable"].map((id) => property(id)),
    ...["min", "max", "decimals"].map((id) => property(id, numeric)),
    property("displayName", { process: displayNameOverrideProcessor, settings: { expandTemplateVars: true } }),
    property("noValue", { process: stringOverrideProcessor }),
    property("mappings", { defaultValue: [] }),
    property("thresholds", { defaultValue: { mode: ThresholdsMode.Absolute, steps } }),
  ];
}

/** Registers the properties under `custom`, which are given with their defaults. */
export function customProperties(defaults: Record<string, unknown>) {
  return (builder: FieldConfigEditorBuilder<object>) => {
    for (const [id, defaultValue] of Object.entries(defaults)) {
      builder.addCustomEditor(property(id, { defaultValue }));
    }
  };
}
