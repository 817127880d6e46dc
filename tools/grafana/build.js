// Bundles the programs into build/: render.js and dashboards.js run under Node,
// and page.js and page.css run in Chromium.

import { build } from "esbuild";

await build({
  entryPoints: { render: "renderer/main.ts", dashboards: "dashboards/main.ts" },
  outdir: "build",
  bundle: true,
  platform: "node",
  format: "esm",
  packages: "external",
});

await build({
  entryPoints: { page: "renderer/page/main.ts" },
  outdir: "build",
  bundle: true,
  define: { "process.env.NODE_ENV": '"production"', "process.env": "{}", global: "window" },
  alias: {
    "react-router-dom-v5-compat": "react-router-dom",
    // The package does not export how its table sorts rows and hides columns. tsconfig.json has the types' path.
    "grafana-table-utils": "./node_modules/@grafana/ui/dist/esm/components/Table/TableNG/utils.mjs",
  },
  // The code editor is large, and no dashboard loads it.
  external: ["monaco-editor"],
  logLevel: "error",
});
