// Starts the `dashboard` example, and Chromium on it.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

/** The example's program, which `cargo test` has already built if it has run. */
function build() {
  const args = ["build", "--workspace", "--example", "dashboard", "--message-format", "json"];
  const messages = execFileSync("cargo", args, { encoding: "utf8", maxBuffer: 1 << 28, stdio: ["ignore", "pipe", "inherit"] });
  return messages.trim().split("\n").map((line) => JSON.parse(line).executable).findLast(Boolean);
}

export async function startDemo() {
  const launcher = spawn(build(), { stdio: ["ignore", "pipe", "inherit"] });
  /** @type {Map<string, number>} */
  const workers = new Map();
  let url = "";
  for await (const line of createInterface(launcher.stdout)) {
    const [, name, id] = line.match(/^(\S+) is process (\d+)$/) ?? [];
    if (name) workers.set(name, Number(id));
    url = line.match(/^The dashboard is at (\S+)$/)?.[1] ?? "";
    if (url) break;
  }
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  const stopCluster = async () => {
    if (launcher.exitCode === null && launcher.kill("SIGINT")) await once(launcher, "exit");
  };
  return { url, workers, browser, stopCluster, stop: () => Promise.all([stopCluster(), browser.close()]) };
}
