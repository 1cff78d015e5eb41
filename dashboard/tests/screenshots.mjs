// Saves a picture of each view of the demo cluster, wide and light, and narrow and dark, in the folder given.

import { setTimeout as sleep } from "node:timers/promises";
import { startDemo } from "./demo.mjs";

const [folder, seconds = "300"] = process.argv.slice(2);
const demo = await startDemo();
const page = await (await demo.browser.newContext({ baseURL: new URL(demo.url).origin })).newPage();
await page.goto(demo.url);
// The charts fill up meanwhile.
await sleep(1000 * Number(seconds));
await page.goto("tasks?name=import");
const task = await page.getByRole("link", { name: "import" }).first().getAttribute("href");
const views = ["overview", "timeline", "tasks", task ?? "", "failures", "jobs", "limits", "durable"];
views.push("durable-task?id=invoice-4", "schedules", "confirm?action=retry&id=invoice-4");
for (const [width, colorScheme] of /** @type {const} */ ([[1280, "light"], [380, "dark"]])) {
  await page.emulateMedia({ colorScheme });
  await page.setViewportSize({ width, height: 700 });
  for (const view of views) {
    await page.goto(view);
    await page.screenshot({ path: `${folder}/${view.split("?")[0]}-${width}.png`, fullPage: true });
  }
}
await demo.stop();
