// Runs `tsc --checkJs`, and fails on any diagnostic outside unchecked-scripts.json. The `exclude`
// option of tsconfig.json cannot do this, because tsc also checks every imported file.

import { spawnSync } from "node:child_process";

import uncheckedScripts from "./unchecked-scripts.json" with { type: "json" };

/** @param {string} diagnostic */
function isExempt(diagnostic) {
  // A syntax error (TS1xxx) in any file stops tsc before it checks types.
  const path = /^(.+)\(\d+,\d+\): error TS(?!1\d{3}:)/.exec(diagnostic)?.[1];
  return path !== undefined && uncheckedScripts.includes(path);
}

const { error, status, stdout, stderr } = spawnSync("tsc", ["--checkJs", "--pretty", "false"], {
  encoding: "utf8",
  maxBuffer: Infinity,
});
if (error) throw error;
if (stderr || (status !== 0 && !stdout)) throw new Error(`tsc exited with ${status}: ${stderr}`);

const diagnostics = stdout.split(/^(?=\S)/m); // Continuation lines are indented.
const report = diagnostics.filter((diagnostic) => !isExempt(diagnostic)).join("");
process.stdout.write(report);
process.exitCode = report ? 1 : 0;
