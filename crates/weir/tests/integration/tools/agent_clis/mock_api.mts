// A mock of the streaming forms of Anthropic's Messages API and OpenAI's Responses API.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { zstdDecompressSync } from "node:zlib";

export type Fields = Record<string, unknown>;
export type Reply = { text: string } | { tool: string; input: Fields } | { badRequest: string };
export type Responder = (requestBody: string) => Reply | Promise<Reply>;
type StreamEvent = { type: string } & Fields;

const USAGE = { input_tokens: 1000, output_tokens: 100 };

function buildMessageEvents(reply: Reply, id: string, model: string): StreamEvent[] {
  const isToolCall = "tool" in reply;
  const block = isToolCall ? { type: "tool_use", id: `toolu_${id}`, name: reply.tool, input: {} } : { type: "text", text: "" };
  const delta = isToolCall
    ? { type: "input_json_delta", partial_json: JSON.stringify(reply.input) }
    : { type: "text_delta", ...reply };
  return [
    { type: "message_start", message: { id, model, type: "message", role: "assistant", content: [], usage: USAGE } },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: isToolCall ? "tool_use" : "end_turn" }, usage: USAGE },
    { type: "message_stop" },
  ];
}

function buildResponseEvents(reply: Reply, id: string): StreamEvent[] {
  const item = { type: "message", role: "assistant", id, content: [{ type: "output_text", ...reply }] };
  const usage = { ...USAGE, total_tokens: 1100, input_tokens_details: { cached_tokens: 800 } };
  return [
    { type: "response.created", response: { id } },
    { type: "response.output_item.done", item },
    { type: "response.completed", response: { id, usage } },
  ];
}

/** Listens on loopback. `requestBodies` receives the body of each model request. */
export async function startMockApi(respond: Responder) {
  const requestBodies: string[] = [];
  const server = createServer(async (request, response) => {
    const bytes = await buffer(request);
    const api = request.url?.match(/^\/v1\/(messages|responses)(\?|$)/)?.[1];
    if (request.method !== "POST" || !api) return response.writeHead(404).end();
    const body = (request.headers["content-encoding"] === "zstd" ? zstdDecompressSync(bytes) : bytes).toString();
    const id = `msg_${requestBodies.push(body)}`;
    const reply = await respond(body);
    if ("badRequest" in reply) {
      const error = { type: "invalid_request_error", message: reply.badRequest };
      return response.writeHead(400, { "content-type": "application/json" }).end(JSON.stringify({ type: "error", error }));
    }
    const events = api === "messages" ? buildMessageEvents(reply, id, JSON.parse(body).model) : buildResponseEvents(reply, id);
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(""));
  });
  // After a 426, `codex` uses HTTP at once instead of retrying the WebSocket.
  server.on("upgrade", (_request, socket) => socket.end("HTTP/1.1 426 Upgrade Required\r\nContent-Length: 0\r\n\r\n"));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, requestBodies };
}
