// Draws the page around the panels: the title, the variables, the time range, the links and the grid.

import { ThemeContext } from "@grafana/data";
import { config } from "@grafana/runtime";
import { sceneGraph, type EmbeddedScene, type SceneObject } from "@grafana/scenes";
import type { GridPos } from "@grafana/schema";
import { GlobalStyles, Icon, LinkButton, Stack, Text } from "@grafana/ui";
import type { CSSProperties, ReactNode } from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";

import type { ShownLink } from "../protocol.ts";
import type { PanelJson } from "./dashboard-json.ts";
import { COLUMNS, GAP, MARGIN, pack, ROW_HEIGHT } from "./grid.ts";
import type { PlacedPanel } from "./scene.ts";

interface PageProps {
  title: string;
  scene: EmbeddedScene;
  links: ShownLink[];
  rows: PanelJson[];
  panels: PlacedPanel[];
  /** Without a screenshot, the panels are laid out but not painted, which is faster. */
  paint: boolean;
}

export interface Drawing {
  throwIfCrashed: () => void;
  remove: () => void;
}

const view = (model: SceneObject) => <model.Component model={model} key={model.state.key} />;

function Header({ title, scene, links }: PageProps) {
  const { colors } = config.theme2;
  const [variables, ...pickers] = scene.state.controls?.map(view) ?? [];
  const bar = { background: colors.background.primary, borderBottom: `1px solid ${colors.border.weak}` };
  return (
    <>
      <div style={{ ...bar, padding: `9px ${MARGIN}px` }}>
        <Text color="secondary">Dashboards › </Text>
        {title}
      </div>
      <div style={{ display: "flex", alignItems: "start", gap: GAP, padding: `${MARGIN}px ${MARGIN}px 0` }}>
        <div style={{ display: "flex", flexWrap: "wrap", flex: 1, columnGap: GAP }}>{variables}</div>
        {links.map((link) => (
          <LinkButton key={link.title} href={link.href} variant="secondary" fill="outline" icon="apps">
            {link.title}
          </LinkButton>
        ))}
        {pickers}
      </div>
    </>
  );
}

function Grid({ items, style }: { items: { gridPos: GridPos; node: ReactNode }[]; style?: CSSProperties }) {
  const tracks = { gridTemplateColumns: `repeat(${COLUMNS}, minmax(0, 1fr))`, gridAutoRows: ROW_HEIGHT };
  return (
    <div style={{ display: "grid", ...tracks, gap: GAP, padding: `${GAP}px ${MARGIN}px`, ...style }}>
      {pack(items).map(({ gridArea, node }) => (
        <div key={gridArea} style={{ gridArea }}>
          {node}
        </div>
      ))}
    </div>
  );
}

function Page(props: PageProps) {
  const { scene, rows, panels, paint } = props;
  const panelItems = (collapsed: boolean) =>
    panels
      .filter((panel) => panel.inCollapsedRow === collapsed)
      .map(({ json, viz }) => ({ gridPos: json.gridPos, node: view(viz) }));
  const rowItems = rows.map(({ gridPos, title, collapsed }) => ({
    gridPos: { ...gridPos, x: 0, w: COLUMNS, h: 1 },
    node: (
      <Stack alignItems="center" height="100%">
        <Icon name={collapsed ? "angle-right" : "angle-down"} />
        <Text variant="h5">{sceneGraph.interpolate(scene, title, undefined, "text")}</Text>
      </Stack>
    ),
  }));
  return (
    <div style={{ visibility: paint ? "visible" : "hidden" }}>
      {paint && <Header {...props} />}
      <Grid items={[...(paint ? rowItems : []), ...panelItems(false)]} />
      {/* The panels of collapsed rows are read like the others, but stay out of the picture. */}
      <Grid items={panelItems(true)} style={{ position: "fixed", top: 0, width: "100%", visibility: "hidden" }} />
    </div>
  );
}

function mount(node: ReactNode): Drawing {
  const element = document.body.appendChild(document.createElement("div"));
  let crash: Error | undefined;
  const onError = (error: unknown) => (crash ??= error instanceof Error ? error : new Error(String(error)));
  const root = createRoot(element, { onCaughtError: onError, onUncaughtError: onError });
  flushSync(() => root.render(<ThemeContext.Provider value={config.theme2}>{node}</ThemeContext.Provider>));
  return {
    throwIfCrashed() {
      if (crash) {
        throw crash;
      }
    },
    remove() {
      root.unmount();
      element.remove();
    },
  };
}

export async function loadStyles(): Promise<void> {
  mount(<GlobalStyles />).throwIfCrashed();
  await Promise.all([400, 500].map((weight) => document.fonts.load(`${weight} 14px Inter`)));
}

export const draw = (props: PageProps) => mount(<Page {...props} />);
