// Renders Grafana dashboards in Chromium. Each line of standard input is a `RenderRequest` in JSON, and each is
// answered with one line of standard output, a `RenderedDashboard`. The process ends when its input does.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { openBrowser, type RenderingBrowser } from "./browser.ts";
import type { RenderedDashboard, RenderRequest } from "./protocol.ts";

function findDashboard(folder: string, url: string): string {
  const uid = /^\/d\/([^/?]+)/.exec(url)?.[1];
  if (uid === undefined) {
    throw new Error(`${url} is not a dashboard's address, which begins with /d/UID`);
  }
  const found = readdirSync(folder)
    .filter((name) => name.endsWith(".json"))
    .map((name) => readFileSync(join(folder, name), "utf8"))
    .find((json) => (JSON.parse(json) as { uid?: string }).uid === uid);
  if (found === undefined) {
    throw new Error(`no dashboard in ${folder} has the uid ${uid}`);
  }
  return found;
}

function answer(browser: RenderingBrowser, request: RenderRequest): Promise<RenderedDashboard> {
  const { folder, store, url, panels, width = 1910, scrapeSeconds = 15, screenshot } = request;
  if (!/^127\.0\.0\.1:\d+$/.test(store)) {
    throw new Error(`the store must be given as 127.0.0.1:PORT, not as ${store}`);
  }
  const dashboardJson = findDashboard(folder, url);
  const paint = screenshot !== undefined;
  return browser.render({ dashboardJson, store, url, panels, width, scrapeSeconds, paint }, screenshot);
}

const browser = await openBrowser();
try {
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      console.log(JSON.stringify(await answer(browser, JSON.parse(line) as RenderRequest)));
    } catch (error) {
      console.log(JSON.stringify({ errors: [String(error)] }));
    }
  }
} finally {
  await browser.close();
}
