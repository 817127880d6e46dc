// Starts Chromium, with one page that has Grafana's libraries loaded. Nothing listens on a port: Playwright hands the
// page its files.

import { existsSync } from "node:fs";
import { delimiter, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium, type Route } from "playwright-core";

import type { PageRequest, RenderedDashboard, StoreReply } from "./protocol.ts";

const ORIGIN = "https://grafana.invalid";
/** Grafana's server writes this into its pages, and the libraries read it as they load. */
const BOOT_DATA = { settings: {}, user: { theme: "dark", timezone: "browser" }, assets: {}, navTree: [] };
const HTML = `<!doctype html><meta charset="utf-8"><link rel="stylesheet" href="/page.css">
<body><script>grafanaBootData = ${JSON.stringify(BOOT_DATA)}</script><script src="/page.js"></script></body>`;

export interface RenderingBrowser {
  render(request: PageRequest, screenshot: string | undefined): Promise<RenderedDashboard>;
  close(): Promise<void>;
}

function findChromium(): string {
  const name = process.env.CHROMIUM ?? "chromium";
  const folders = name.includes("/") ? ["."] : (process.env.PATH ?? "").split(delimiter);
  const found = folders.map((folder) => resolve(folder, name)).find(existsSync);
  if (found === undefined) {
    throw new Error(`cannot find ${name}. Install Chromium, or set CHROMIUM to its path`);
  }
  return found;
}

/** Returns the file for an address, relative to the folder `build`. */
function fileFor(path: string): string {
  const icon = /\/img\/icons\/.*/.exec(path);
  if (icon) {
    return `../node_modules/@grafana/ui/dist/public${icon[0]}`;
  }
  // Whether a text fits its column depends on the font, so the page gets the one that Grafana has.
  if (path.includes("/fonts/inter/")) {
    const weight = path.includes("Medium") ? 500 : 400;
    return `../node_modules/@fontsource/inter/files/inter-latin-${weight}-normal.woff2`;
  }
  return `.${path}`;
}

function serve(route: Route): Promise<void> {
  const { pathname } = new URL(route.request().url());
  if (pathname === "/") {
    return route.fulfill({ contentType: "text/html", body: HTML });
  }
  const path = fileURLToPath(new URL(fileFor(pathname), import.meta.url));
  // The package has only the most common icons.
  return route.fulfill(existsSync(path) ? { path } : { contentType: "image/svg+xml", body: "<svg></svg>" });
}

async function askStore(url: string, form: string | null): Promise<StoreReply> {
  const began = performance.now();
  const post = form === null ? {} : { method: "POST", body: new URLSearchParams(form) };
  const response = await fetch(url, { ...post, redirect: "error" }).catch((error: Error) => {
    throw new Error(`cannot ask ${url}: ${String(error.cause)}`);
  });
  const body = await response.text();
  return { status: response.status, body, seconds: (performance.now() - began) / 1000 };
}

export async function openBrowser(): Promise<RenderingBrowser> {
  const browser = await chromium.launch({
    executablePath: findChromium(),
    chromiumSandbox: process.geteuid?.() !== 0,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-sync",
      "--disable-background-networking",
      "--disable-component-update",
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND",
    ],
  });
  const page = await browser.newPage({ timezoneId: "UTC", locale: "en-US" });
  page.setDefaultTimeout(120_000);
  const errors: string[] = [];
  page.on("pageerror", (error) => errors.push(`the page failed: ${error.stack ?? error.message}`));
  page.on("console", (message) => {
    if (message.type() === "error") {
      errors.push(`the page logged: ${message.text()}`);
    }
  });
  await page.exposeFunction("askStore", askStore);
  await page.route("**", serve);
  await page.goto(ORIGIN);

  return {
    async render(request, screenshot) {
      if (page.viewportSize()?.width !== request.width) {
        await page.setViewportSize({ width: request.width, height: 200 });
      }
      const json = await page
        .evaluate((request) => window.renderDashboard(request), request)
        .catch((error: Error) => {
          throw new Error([error.message, ...errors.splice(0)].join("\n"));
        });
      if (screenshot !== undefined) {
        await page.screenshot({ path: screenshot, fullPage: true, animations: "disabled" });
      }
      const dashboard = JSON.parse(json) as RenderedDashboard;
      dashboard.errors.push(...errors.splice(0));
      return dashboard;
    },
    close: () => browser.close(),
  };
}
