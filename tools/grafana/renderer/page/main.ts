// The page's entry point: it opens a dashboard as Grafana would, waits until it is drawn, and reads it.

import "@grafana/react-data-grid/lib/styles.css";
import "uplot/dist/uPlot.min.css";
import "./page.css";

import { locationService } from "@grafana/runtime";
import { MultiValueVariable, sceneGraph, UrlSyncManager, type SceneVariable } from "@grafana/scenes";

import type { PageRequest, RenderedDashboard, ShownPanel, ShownVariable } from "../protocol.ts";
import { PrometheusSource } from "./data-source.ts";
import type { DashboardJson } from "./dashboard-json.ts";
import { draw, type Drawing } from "./layout.tsx";
import { readPanel } from "./panels/index.tsx";
import { installDashboard, installGrafana } from "./runtime.ts";
import { buildScene, resolveLinks, type PlacedPanel } from "./scene.ts";
import { unsupported } from "./unsupported.ts";

const PATIENCE_MS = 120_000;

async function waitFor<T>(what: string, attempt: () => T | undefined): Promise<T> {
  const began = performance.now();
  for (;;) {
    const found = attempt();
    if (found !== undefined) {
      return found;
    }
    const waited = performance.now() - began;
    if (waited > PATIENCE_MS) {
      throw new Error(`gave up waiting for ${what}`);
    }
    await new Promise((resolve) => setTimeout(resolve, Math.min(waited / 10, 100)));
  }
}

function readVariable(variable: SceneVariable, source: PrometheusSource): ShownVariable {
  const { name, hide } = variable.state;
  const choice = variable instanceof MultiValueVariable ? (variable as MultiValueVariable).state : undefined;
  const values = [choice ? choice.value : (variable.getValue() as string)].flat().map(String);
  return {
    name,
    hidden: Number(hide) === 2,
    values,
    text: variable.getValueText?.() ?? values.join(),
    options: choice?.options.map((option) => String(option.value)) ?? [],
    queries: source.sentBy(variable),
  };
}

async function showPanel(placed: PlacedPanel, drawing: Drawing, source: PrometheusSource): Promise<ShownPanel> {
  const { json, row, viz, runner } = placed;
  const title = viz.interpolate(viz.state.title, undefined, "text");
  const shown = await waitFor(`the panel "${title}"`, () => {
    drawing.throwIfCrashed();
    return readPanel(viz);
  });
  return {
    title,
    type: json.type,
    row,
    description: viz.interpolate(json.description ?? ""),
    links: resolveLinks(viz, json.links),
    queries: runner ? source.sentBy(runner) : [],
    ...shown,
  };
}

/** The last dashboard stays on the page until the next request, so that a screenshot can be taken. */
const cleanUps: (() => void)[] = [];

async function render(request: PageRequest): Promise<RenderedDashboard> {
  cleanUps.splice(0).forEach((cleanUp) => cleanUp());
  const json = JSON.parse(request.dashboardJson) as DashboardJson;
  const problems = unsupported(json);
  if (problems.length > 0) {
    throw new Error(problems.join("\n"));
  }

  const { scene, panels, rows } = buildScene(json, request.width);
  const source = new PrometheusSource(request.store, request.scrapeSeconds);
  installDashboard(scene, source);
  locationService.replace(request.url);
  const urlSync = new UrlSyncManager();
  urlSync.initSync(scene);
  cleanUps.unshift(scene.activate(), () => urlSync.cleanUp(scene));

  const set = sceneGraph.getVariables(scene);
  const { variables } = set.state;
  await waitFor("the variables", () => !variables.some((v) => set.isVariableLoadingOrWaitingToUpdate(v)) || undefined);
  const errors = variables.flatMap(({ state }) =>
    state.error ? [`variable ${state.name}: ${String(state.error)}`] : [],
  );

  const titles = ({ viz }: PlacedPanel) => [viz.state.title, viz.interpolate(viz.state.title, undefined, "text")];
  const missing = request.panels?.filter((title) => !panels.flatMap(titles).includes(title)) ?? [];
  errors.push(...missing.map((title) => `no panel has the title "${title}"`));
  const wanted = panels.filter((panel) => request.panels?.some((title) => titles(panel).includes(title)) ?? true);

  const links = resolveLinks(scene, json.links);
  const drawing = draw({ title: json.title, scene, links, rows, panels: wanted, paint: request.paint });
  cleanUps.unshift(drawing.remove);
  const shown = await Promise.all(wanted.map((panel) => showPanel(panel, drawing, source)));
  errors.push(...shown.flatMap((panel) => panel.errors.map((error) => `panel "${panel.title}": ${error}`)));

  const range = sceneGraph.getTimeRange(scene).state.value;
  return {
    errors,
    uid: json.uid,
    title: json.title,
    from: range.from.valueOf(),
    to: range.to.valueOf(),
    variables: variables.map((variable) => readVariable(variable, source)),
    links,
    panels: shown,
  };
}

const installed = installGrafana();
window.renderDashboard = async (request) => {
  await installed;
  return JSON.stringify(await render(request));
};
