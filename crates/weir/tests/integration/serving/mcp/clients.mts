// Drives Weir with an official MCP client.
// Usage: node clients.mts old|new (URL TOKEN | COMMAND ARGUMENT...), in a directory that contains the flows.
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import * as v2 from "@modelcontextprotocol/client";
import { type DetailedTask, TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OldClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OldStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as OldHttp } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

type Fields = Record<string, unknown>;
type Answer = { action: "accept" | "decline" | "cancel"; content?: Record<string, string | boolean> };
type Call = { name: string; arguments: Fields; _meta: Fields };
interface Receipt {
  run_id: string;
  state: string;
  terminal: { terminal_reason: string; result: Fields; evidence: { artifacts: { ref: string }[] } };
}
interface Result {
  structuredContent: Receipt;
  content: { text: string }[];
  isError?: boolean;
}
interface Session {
  listTools(): Promise<{ tools: { name: string; annotations?: { readOnlyHint?: boolean } }[] }>;
  call(call: Call, signal?: AbortSignal): Promise<unknown>;
  close(): Promise<void>;
}

const [generation, target, ...rest] = process.argv.slice(2);
const isHttp = target.startsWith("http");
const http = { requestInit: { headers: { authorization: `Bearer ${rest[0]}` } } };
const stdio = { command: target, args: rest, env: process.env as Record<string, string> };
const identity = { name: "tests", version: "1.0.0" };
const capabilities = { elicitation: { form: {} } };
const shortWait = { "weir/waitMs": 100 };

setTimeout(() => assert.fail("the test timed out"), 120_000).unref();

const elicitations: string[] = [];
let answerElicitation: () => Promise<Answer> = async () => ({ action: "cancel" });
function handleElicitation(request: { params: { message: string } }): Promise<Answer> {
  elicitations.push(request.params.message);
  return answerElicitation();
}

async function connectNew(extensions: v2.ClientExtension[]): Promise<v2.Client> {
  const versionNegotiation = { mode: { pin: "2026-07-28" } };
  const client = new v2.Client(identity, { capabilities, versionNegotiation, extensions });
  client.setRequestHandler("elicitation/create", handleElicitation);
  await client.connect(
    isHttp ? new v2.StreamableHTTPClientTransport(new URL(target), http) : new StdioClientTransport(stdio),
  );
  return client;
}

async function connect(): Promise<Session> {
  if (generation === "new") {
    const client = await connectNew([]);
    const call = (call: Call, signal?: AbortSignal) => client.callTool(call, { signal });
    return { listTools: () => client.listTools(), call, close: () => client.close() };
  }
  const client = new OldClient(identity, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, handleElicitation);
  await client.connect(isHttp ? new OldHttp(new URL(target), http) : new OldStdio(stdio));
  const call = (call: Call, signal?: AbortSignal) => client.callTool(call, undefined, { signal });
  return { listTools: () => client.listTools(), call, close: () => client.close() };
}

const session = await connect();
async function callTool(name: string, input: Fields = {}, meta: Fields = {}, signal?: AbortSignal): Promise<Result> {
  return (await session.call({ name, arguments: input, _meta: meta }, signal)) as Result;
}
async function fetchReceipt(name: string, input: Fields = {}, meta: Fields = {}): Promise<Receipt> {
  return (await callTool(name, input, meta)).structuredContent;
}
function countStarts(name: string): number {
  const lines = existsSync("started") ? readFileSync("started", "utf8").split("\n") : [];
  return lines.filter((line) => line === name).length;
}

// Listing, which also makes the client check each later result against its tool's output schema.
const { tools } = await session.listTools();
const readOnly = Object.fromEntries(tools.map((tool) => [tool.name, tool.annotations?.readOnlyHint]));
const builtinTools = { weir_await: true, weir_cancel: false, weir_read_artifact: true };
assert.deepEqual(readOnly, { add: true, blocking: false, gated: false, note: false, survey: true, ...builtinTools });

// Success, failure and invalid input.
const added = await callTool("add", { n: 1 });
assert.deepEqual(added.structuredContent.terminal.result, { n: 2, verdict: "small" });
assert.deepEqual(JSON.parse(added.content[0].text), added.structuredContent);
const failed = await callTool("add", { n: 500 });
assert.ok(failed.isError && failed.content[1].text.includes("too large"));
const rejected = await callTool("add", { n: "one" });
assert.ok(rejected.isError && rejected.content[0].text.includes("`n`"));
await assert.rejects(callTool("nothing"));

// Keys, and artifacts.
const key = { "weir/idempotencyKey": "once" };
const noted = await fetchReceipt("note", { text: "héllo" }, key);
assert.deepEqual(await fetchReceipt("note", { text: "héllo" }, key), noted);
assert.notEqual((await fetchReceipt("add", { n: 1 })).run_id, added.structuredContent.run_id);
const artifact = { run_id: noted.run_id, ref: noted.terminal.evidence.artifacts[0].ref };
assert.equal((await callTool("weir_read_artifact", artifact)).content[0].text, "héllo\n");

// A slow run returns a handle for awaiting or cancelling it.
const slow = await callTool("blocking", { name: "slow" }, shortWait);
assert.ok(slow.structuredContent.terminal === null && slow.content[1].text.includes("weir_await"));
writeFileSync("go-slow", "");
assert.equal((await fetchReceipt("weir_await", { run_id: slow.structuredContent.run_id })).state, "completed");
const abandoned = await fetchReceipt("blocking", { name: "abandoned" }, shortWait);
assert.equal((await fetchReceipt("weir_cancel", { run_id: abandoned.run_id })).state, "cancelled");

// A timeout and its retry create one run.
const abortController = new AbortController();
const dropped = callTool("blocking", { name: "retried" }, {}, abortController.signal);
while (countStarts("retried") === 0) await sleep(20);
await sleep(300);
abortController.abort();
await assert.rejects(dropped);
const retried = await fetchReceipt("blocking", { name: "retried" }, shortWait);
writeFileSync("go-retried", "");
assert.equal((await fetchReceipt("weir_await", { run_id: retried.run_id })).state, "completed");
assert.equal(countStarts("retried"), 1);

// An approval is elicited from the user, who may dismiss or decline the form, reject, or answer after the call's timeout.
const parked = await fetchReceipt("gated");
assert.deepEqual([parked.state, elicitations], ["parked", ["gated: Ship it?"]]);
answerElicitation = async () => ({ action: "decline" });
assert.equal((await fetchReceipt("weir_await", { run_id: parked.run_id })).state, "parked");
answerElicitation = async () => ({ action: "accept", content: { approved: false } });
assert.equal((await fetchReceipt("weir_await", { run_id: parked.run_id })).terminal.terminal_reason, "human_rejected");
answerElicitation = () => sleep(2500, { action: "accept", content: { approved: true, note: "Yes." } });
const slowApproval = await fetchReceipt("gated", {}, { "weir/waitMs": 1500 });
assert.equal((await fetchReceipt("weir_await", { run_id: slowApproval.run_id })).terminal.result.note, "Yes.");
assert.equal(elicitations.length, 4);
answerElicitation = async () => ({ action: "accept", content: { size: "m" } });
assert.deepEqual((await fetchReceipt("survey")).terminal.result, { size: "m" });
await session.close();

// A client with the tasks extension receives a task instead of a handle.
if (generation === "new") {
  const tasks = new TasksClientExtension();
  const client = await connectNew([tasks]);
  const startTask = async (name: string): Promise<string> => {
    const outcome = await tasks.callTool({ name: "blocking", arguments: { name }, _meta: shortWait });
    assert.equal(outcome.kind, "task");
    return outcome.task.taskId;
  };
  const [finished, cancelled] = [await startTask("finished"), await startTask("cancelled")];
  assert.equal((await tasks.get(finished)).status, "working");
  writeFileSync("go-finished", "");
  await tasks.cancel(cancelled);
  const done = await tasks.waitFor(finished, { pollIntervalMs: 20 });
  assert.ok(done.status === "completed" && (done.result.structuredContent as Receipt).state === "completed");
  assert.equal((await tasks.waitFor(cancelled, { pollIntervalMs: 20 })).status, "cancelled");

  const gated = await tasks.callTool({ name: "gated", arguments: {}, _meta: { "weir/waitMs": 0 } });
  assert.equal(gated.kind, "task");
  const onUpdate = async (task: DetailedTask): Promise<void> => {
    if (task.status !== "input_required") return;
    const [wait] = Object.keys(task.inputRequests);
    await tasks.update(task.taskId, { [wait]: { action: "accept", content: { approved: true } } });
  };
  assert.equal((await tasks.waitFor(gated.task.taskId, { pollIntervalMs: 20, onUpdate })).status, "completed");
  await client.close();
}
