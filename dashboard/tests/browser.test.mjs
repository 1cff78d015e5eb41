// An operator's day with the demo cluster, in headless Chromium. The tests run in order, on one cluster.

import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { startDemo } from "./demo.mjs";

const demo = await startDemo();
after(demo.stop);
const page = await (await demo.browser.newContext({ baseURL: new URL(demo.url).origin })).newPage();
page.setDefaultTimeout(60_000);

/** @type {string[]} */
const problems = [];
page.on("pageerror", (error) => problems.push(error.message));
page.on("dialog", (dialog) => (problems.push("a dialog opened"), dialog.dismiss()));
page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && problems.push(line.text()));
page.on("request", (it) => it.url().startsWith(new URL(demo.url).origin) || problems.push(it.url()));
afterEach(() => assert.deepEqual(problems, []));

/** @param {string | RegExp} name */
const link = (name) => page.getByRole("link", { name, exact: true }).first();
/** @param {string} hasText */
const row = (hasText) => page.getByRole("row").filter({ hasText }).first();
/** @param {string} hasText */
const live = (hasText) => page.locator("#live").filter({ hasText });

/** Answers an action's question, and returns what it has done. */
async function confirm() {
  await page.getByRole("button", { name: /^Yes/ }).click();
  const done = await page.locator("#done").innerText();
  await link("Go back").click();
  return done;
}

test("the token is needed, and leaves the address", async () => {
  assert.equal((await page.goto("/overview"))?.status(), 401);
  await page.goto(demo.url);
  assert.equal(new URL(page.url()).search, "");
  assert.equal(await page.locator(".chart canvas").count(), 3);
});

test("a failed task is found, and the markup in its error is text", async () => {
  await link("Failures").click();
  await link("render").click();
  await link("render").click();
  await live("as task").waitFor();
  await live("the template has <img src=x onerror=alert(1)> in line 3").waitFor();
  assert.match(await page.locator("#live").innerText(), /report \d+ for \w+[^]*attempt \d+ failed on worker-/);
  assert.equal(await page.locator("main img").count(), 0);
});

test("a durable task is retried, but only once that is confirmed", async () => {
  await link("Durable").click();
  await link("failed").click();
  await row("invoice-4").getByRole("link", { name: "Retry" }).click();
  await link("No, go back").click();
  await page.locator(".facts .badge.failed").waitFor();
  await link("Retry…").click();
  assert.equal(await confirm(), "invoice-4 will run again.");
  await page.locator(".facts .badge.succeeded").waitFor();
});

test("all that match are retried, and a schedule is paused", async () => {
  await page.goto("/durable?state=failed&name=invoice");
  await link("Retry all…").click();
  assert.equal(await confirm(), "2 will run again.");
  await live("No durable task matches.").waitFor();
  await link("Schedules").click();
  await row("nightly").getByRole("link", { name: "Pause" }).click();
  await confirm();
  await row("nightly").filter({ hasText: "paused" }).waitFor();
});

test("a running task is searched for and cancelled with the keyboard alone", async () => {
  /** @param {import("playwright-core").Locator} target */
  const tabTo = async (target) => {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((it) => it === document.activeElement)); presses++) {
      assert(presses < 60, "the keyboard does not reach it");
      await page.keyboard.press("Tab");
    }
  };
  await page.goto("/tasks");
  await tabTo(page.getByLabel("Search"));
  await page.keyboard.type("ALBUM");
  await Promise.all([page.waitForURL(/text=ALBUM/), page.keyboard.press("Enter")]);
  await tabTo(link("import"));
  // The focus outlasts an update.
  await page.waitForFunction((old) => !old?.isConnected, await link("import").elementHandle());
  await page.keyboard.press("Enter");
  await live("photo-").waitFor();
  await tabTo(link("Cancel…"));
  await page.keyboard.press("Enter");
  await tabTo(page.getByRole("button", { name: /^Yes/ }));
  await page.keyboard.press("Enter");
  await link("Go back").click();
  await live("an operator cancelled it").waitFor();
});

test("no view is wider than a phone", async () => {
  await page.setViewportSize({ width: 360, height: 740 });
  for (const view of ["overview", "timeline", "tasks?among=all", "failures", "jobs", "limits", "durable", "schedules"]) {
    await page.goto(view);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, view);
  }
  await page.setViewportSize({ width: 1280, height: 800 });
});

test("a drained node leaves", async () => {
  await page.goto("/overview");
  await row("worker-3").getByRole("link", { name: "Drain" }).click();
  assert.equal(await confirm(), "worker-3 is draining.");
  await row("worker-3").waitFor({ state: "detached" });
});

test("a node that does not answer is named, and one that is killed goes", async () => {
  const worker = demo.workers.get("worker-2");
  assert(worker);
  await row("worker-2").waitFor();
  process.kill(worker, "SIGSTOP");
  try {
    await page.reload();
    assert.match(await page.locator(".notice").innerText(), /worker-2 does not answer/);
  } finally {
    process.kill(worker, "SIGKILL");
  }
  await row("worker-2").waitFor({ state: "detached" });
  await link("Timeline").click();
  await page.locator(".lane").filter({ hasText: "worker-2" }).filter({ hasText: "has gone" }).waitFor();
});

test("a page says that it is stale when its server has gone", async () => {
  await demo.stopCluster();
  await page.getByRole("status").filter({ hasText: "This page is stale" }).waitFor();
});
