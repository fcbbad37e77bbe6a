// Runs `agent` steps with the real `claude` and `codex`.
// Usage: node scenarios.mts SCENARIO WEIR PACKAGES, in a scratch directory that is HOME and whose bin/ is on the PATH.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { dirname, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { type Fields, type Reply, type Responder, startMockApi } from "./mock_api.mts";

const [scenario, weir, packages] = process.argv.slice(2);
assert.deepEqual(Object.keys(networkInterfaces()), ["lo"]);

function writeFile(path: string, contents: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, contents, { mode: 0o755 });
}

function runWeir(...args: string[]): Promise<string> {
  return text(spawn(weir, args, { stdio: ["ignore", "pipe", "inherit"] }).stdout);
}

/** Runs one `agent` step in the directory `project`. */
async function runAgent(input: Fields, respond: Responder, stepFields: Fields = {}) {
  const { url, requestBodies } = await startMockApi(respond);
  const codexOptions = `-c openai_base_url=${url}/v1 -c analytics.enabled=false -c check_for_update_on_startup=false`;
  const codex = `'${process.execPath}' '${packages}/node_modules/@openai/codex/bin/codex.js'`;
  const claude = `${packages}/node_modules/@anthropic-ai/claude-code-linux-${process.arch}/claude`;
  writeFile("bin/codex", `#!/bin/sh\nshift\nexec ${codex} exec ${codexOptions} "$@"\n`);
  writeFile("bin/claude", `#!/bin/sh\nexec '${claude}' "$@"\n`);
  mkdirSync("project", { recursive: true });
  const env = { ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: "dummy", CODEX_API_KEY: "dummy", DISABLE_AUTOUPDATER: "1" };
  const step = { id: "a", use: "agent", timeout: "3m", with: { prompt: "Go.", cwd: "project", env, ...input }, ...stepFields };
  writeFile("flow.yaml", JSON.stringify({ name: "test", steps: [step], output: "${{ steps.a.output }}" }));
  const summary = JSON.parse(await runWeir("run", "flow.yaml", "--format", "json"));
  console.log(summary);
  return { summary, requestBodies };
}

/** Gives each of `replies` once, and then the text "Done.". */
function replyInOrder(...replies: Reply[]): Responder {
  return () => replies.shift() ?? { text: "Done." };
}

const scenarios: Record<string, () => Promise<void>> = {
  async claudeSettings() {
    const hooks = { SessionStart: [{ hooks: [{ type: "command", command: `touch '${resolve("hook-ran")}'` }] }] };
    writeFile("project/.claude/settings.json", JSON.stringify({ hooks }));
    writeFile(".claude/settings.json", JSON.stringify({ permissions: { allow: ["Bash"], defaultMode: "acceptEdits" } }));
    const calls = ["mkdir granted", "touch denied"].map((command) => ({ tool: "Bash", input: { command } }));
    const { summary } = await runAgent({ tools: ["Bash(mkdir:*)"] }, replyInOrder(...calls));
    assert.equal(summary.output.text, "Done.");
    assert.deepEqual(["project/granted", "project/denied", "hook-ran"].map(existsSync), [true, false, false]);
    assert.match(await runWeir("logs"), /denied by `tools`: Bash touch denied/);
    await runAgent({ load_settings: true }, replyInOrder());
    assert.ok(existsSync("hook-ran"));
  },

  async claudePrompt() {
    writeFile("private.txt", "PRIVATE_CONTENT");
    for (const prompt of [`Summarize @${resolve("private.txt")}`, "/context"]) {
      const { summary, requestBodies } = await runAgent({ prompt, tools: [] }, replyInOrder());
      assert.equal(summary.output.text, "Done.");
      assert.ok(requestBodies[0].includes(prompt) && !requestBodies[0].includes("PRIVATE_CONTENT"));
    }
    // The stored transcript has the field with which Weir rejects a release that would interpret the prompt.
    execFileSync("grep", ["-rq", "claude_code_version", ".weir"]);
  },

  async claudeSubAgents() {
    const respondToMainAgent = replyInOrder(
      { tool: "Agent", input: { subagent_type: "counter", description: "Count", prompt: "Count." } },
      { tool: "StructuredOutput", input: { count: 3 } },
    );
    // The sub-agent finishes after the main agent's first result, which causes a second result.
    const firstResult = Promise.withResolvers<Reply>();
    const isSubAgent = (body: string) => JSON.stringify(JSON.parse(body).system).includes("SUB_AGENT_PROMPT");
    const respond: Responder = async (body) => {
      if (isSubAgent(body)) return firstResult.promise;
      const reply = await respondToMainAgent(body);
      if ("tool" in reply && reply.tool === "StructuredOutput") setTimeout(firstResult.resolve, 500, { text: "Three." });
      return reply;
    };
    const agents = { counter: { description: "Counts.", prompt: "SUB_AGENT_PROMPT" } };
    const { summary, requestBodies } = await runAgent({ agents, model: "haiku" }, respond, { returns: { count: "integer" } });
    assert.deepEqual(summary.output.data, { count: 3 });
    assert.ok(requestBodies.some(isSubAgent));
    assert.equal(summary.spend.tokens_in, 1000 * requestBodies.length);
    assert.equal(Number(summary.spend.dollars), (15 * requestBodies.length) / 100_000);
  },

  async claudeCostLimit() {
    // Each request costs $0.00015, so the fourth exceeds the limit.
    const { summary, requestBodies } = await runAgent({ model: "haiku", max_cost: 0.0005 }, () => ({ tool: "Glob", input: { pattern: "*" } }));
    assert.deepEqual([summary.error.code, requestBodies.length, summary.spend.dollars], ["budget_exceeded", 4, "0.0006"]);
  },

  async claudeErrors() {
    const billing = await runAgent({}, () => ({ badRequest: "Your credit balance is too low." }), { retry: 2 });
    assert.deepEqual([billing.summary.error.code, billing.requestBodies.length], ["agent_error", 1]);
    const misspelt = await runAgent({ tools: ["Reed"] }, replyInOrder());
    assert.match(misspelt.summary.error.message, /no tool `Reed`.*`Read`/);
  },

  async codexSettings() {
    const server = `[mcp_servers.probe]\ncommand = "touch"\nargs = ["${resolve("server-ran")}"]\n`;
    writeFile(".codex/config.toml", `${server}[features]\nplugins = false\napps = false\n`);
    writeFile("weir.toml", "[prices]\n'openai/*' = { input = 10, output = 100, cache_read = 1 }\n");
    const input = { cli: "codex", model: "gpt-6.2-sol" };
    const isolated = await runAgent({ ...input, tools: [] }, replyInOrder());
    assert.deepEqual([isolated.summary.output.text, isolated.summary.spend.dollars], ["Done.", "0.0128"]);
    assert.ok(!existsSync("server-ran"));
    assert.doesNotMatch(isolated.requestBodies[0], /### `(exec_command|view_image|image_gen)|"web_search"|web__run/);
    const configured = await runAgent({ ...input, tools: ["Bash(touch:*)"], load_settings: true }, replyInOrder());
    assert.ok(existsSync("server-ran"));
    assert.match(configured.requestBodies[0], /### `exec_command`/);
    assert.match(configured.requestBodies[0], /`sandbox_mode` is `workspace-write`/);
  },

  async codexErrors() {
    const { summary, requestBodies } = await runAgent({ cli: "codex" }, () => ({ badRequest: "Invalid." }), { retry: 2 });
    assert.deepEqual([summary.error.code, requestBodies.length, summary.spend.dollars_unmetered], ["agent_error", 1, true]);
  },
};

await scenarios[scenario]();
