// Gives Grafana's libraries the services and registries that Grafana's own application would.

import {
  EventBusSrv,
  LoadingState,
  standardFieldConfigEditorRegistry,
  standardTransformers,
  standardTransformersRegistry,
  type DataTransformerInfo,
  type PanelData,
  type ScopedVars,
} from "@grafana/data";
import {
  config,
  setAppEvents,
  setDataSourceSrv,
  setPluginImportUtils,
  setRunRequest,
  setTemplateSrv,
  type DataSourceSrv,
  type TemplateSrv,
} from "@grafana/runtime";
import { sceneGraph, type SceneObject } from "@grafana/scenes";
import type { DataSourceRef } from "@grafana/schema";
import { getTheme } from "@grafana/ui";
import { from, map } from "rxjs";

import type { PrometheusSource } from "./data-source.ts";
import { standardProperties } from "./field-properties.ts";
import { loadStyles } from "./layout.tsx";
import { panelPlugins } from "./panels/index.tsx";

export async function installGrafana(): Promise<void> {
  config.theme = getTheme("dark");
  standardFieldConfigEditorRegistry.setInit(standardProperties);
  // Some transformations are exported under two names.
  const transformers = new Map(Object.values(standardTransformers).map((one) => [one.id, one as DataTransformerInfo]));
  standardTransformersRegistry.setInit(() =>
    [...transformers].map(([id, transformer]) => ({
      id,
      name: id,
      transformation: () => Promise.resolve(transformer),
      editor: () => null,
      imageDark: "",
      imageLight: "",
    })),
  );
  setAppEvents(new EventBusSrv());
  setPluginImportUtils({
    getPanelPluginFromCache: (id) => panelPlugins.get(id),
    importPanelPlugin: (id) => Promise.reject(new Error(`the renderer does not know the panel type ${id}`)),
  });
  setRunRequest((source, request) =>
    from(source.query(request)).pipe(
      map(({ data, errors }): PanelData => {
        const state = errors?.length ? LoadingState.Error : LoadingState.Done;
        return { state, series: data as PanelData["series"], errors, request, timeRange: request.range };
      }),
    ),
  );
  await loadStyles();
}

/** Points the services at one dashboard and its data source. */
export function installDashboard(scene: SceneObject, source: PrometheusSource): void {
  const templates: Pick<TemplateSrv, "replace"> = {
    replace: (text, scopedVars, format) => sceneGraph.interpolate(scene, text, scopedVars, format as string),
  };
  setTemplateSrv(templates as TemplateSrv);

  const find = (ref?: DataSourceRef | string | null, scopedVars?: ScopedVars) => {
    const uid = templates.replace((typeof ref === "string" ? ref : ref?.uid) ?? source.uid, scopedVars);
    return [source.uid, source.name, "default"].includes(uid) ? source : undefined;
  };
  const sources: Pick<DataSourceSrv, "get" | "getList" | "getInstanceSettings"> = {
    get(ref, scopedVars) {
      const found = find(ref, scopedVars);
      return found ? Promise.resolve(found) : Promise.reject(new Error(`no data source is ${JSON.stringify(ref)}`));
    },
    getList: (filters) => (filters?.pluginId === source.type ? [source.settings] : []),
    getInstanceSettings: (ref, scopedVars) => find(ref, scopedVars)?.settings,
  };
  setDataSourceSrv(sources as DataSourceSrv);
}
