// What the panel types share. Grafana's own panels are part of its application, so each type here is a small one that
// is built on the same components.

import {
  formattedValueToString,
  type DisplayValue,
  type LinkModel,
  type PanelPlugin,
  type PanelProps,
} from "@grafana/data";
import { Stack, Text } from "@grafana/ui";
import type { ReactNode } from "react";

import type { PanelContent, ShownLink, ShownValue } from "../../protocol.ts";

export interface PanelType<Options> {
  Component: (props: PanelProps<Options>) => ReactNode;
  configure?: (plugin: PanelPlugin) => void;
  /** Returns what the panel shows, or nothing while it is still being drawn. */
  read: (props: PanelProps<Options>, element: Element) => (PanelContent & { errors?: string[] }) | undefined;
}

export const finite = (value: unknown) => (typeof value === "number" && Number.isFinite(value) ? value : null);

export const showLinks = (links: LinkModel[] = []): ShownLink[] => links.map(({ title, href }) => ({ title, href }));

export function showValue(display: DisplayValue, links: LinkModel[] | undefined): ShownValue {
  const { numeric, color = null } = display;
  return { text: formattedValueToString(display), numeric: finite(numeric), color, links: showLinks(links) };
}

export const noValueText = ({ fieldConfig }: Pick<PanelProps, "fieldConfig">) =>
  fieldConfig.defaults.noValue ?? "No data";

export function NoValue(props: Pick<PanelProps, "fieldConfig">) {
  return (
    <Stack alignItems="center" justifyContent="center" height="100%">
      <Text variant="h4" color="secondary">
        {noValueText(props)}
      </Text>
    </Stack>
  );
}
