// Runs the MCP conformance scenarios that apply to Weir.
// Usage: node conformance.mts URL TOKEN, where URL is a server of the flows in flows/.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";

interface Check {
  id: string;
  status: string;
}

const CALLS = ["simple-text", "error", "with-progress"].map((name) => `tools-call-${name}`);
const COMMON = [...CALLS, "tools-list", "dns-rebinding-protection", "server-sse-multiple-streams"];
const INPUT = ["basic-elicitation", "request-state", "multi-round", "missing-input-response", "result-type"]
  .concat(["unsupported-methods", "tampered-state", "validate-input"])
  .map((name) => `input-required-result-${name}`);
const SCENARIOS: Record<string, string[]> = {
  "2025-11-25": [...COMMON, "server-initialize", "server-session-lifecycle", "ping", "tools-call-elicitation"],
  "2026-07-28": [...COMMON, ...INPUT, "server-stateless", "caching", "http-header-validation"],
};
// Checks within those scenarios that need prompts, resources, or a tool that requires a client capability.
const INAPPLICABLE = /^sep-2549-(prompts|resources)-|^sep-2575-.*(undeclared|missing)-capability/;

const [url, token] = process.argv.slice(2);
const proxy = createServer((incoming, outgoing) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
  const upstream = request(`${url}/mcp`, { method: incoming.method, headers }, (response) => {
    outgoing.writeHead(response.statusCode ?? 502, response.headers).flushHeaders();
    response.pipe(outgoing);
  });
  upstream.on("error", () => outgoing.destroy());
  outgoing.on("close", () => upstream.destroy());
  incoming.pipe(upstream);
});
await once(proxy.listen(0, "127.0.0.1"), "listening");
const endpoint = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/mcp`;

for (const [revision, scenarios] of Object.entries(SCENARIOS)) {
  const suite = ["node_modules/.bin/conformance", "server", "--url", endpoint, "--requirements", revision];
  // The exit code also counts inapplicable checks, so the outcome is read from the result files.
  await once(spawn(process.execPath, [...suite, "--output-dir", revision], { stdio: "ignore" }), "close");
  for (const scenario of scenarios) {
    const [results] = globSync(`${revision}/server-${scenario}-[0-9]*/checks.json`);
    const checks: Check[] = JSON.parse(readFileSync(results, "utf8"));
    const passed = checks.filter((check) => check.status === "SUCCESS");
    const failed = checks.filter((check) => check.status === "FAILURE" && !INAPPLICABLE.test(check.id));
    assert.ok(passed.length > 0 && failed.length === 0, `${results}: ${JSON.stringify(failed)}`);
  }
}
proxy.close();
proxy.closeAllConnections();
