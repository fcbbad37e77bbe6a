"""Starts a Weir server and sends requests to it."""

import hashlib
import json
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .http_client import Connection, build_request
from .settings import WEIR, build_environment

MCP_VERSION = "2026-07-28"


class Server:
    def __init__(self, pid: int, banner: dict[str, str]) -> None:
        self.pid = pid
        self.port = int(banner["url"].rsplit(":", 1)[1])
        self.operator_token = banner["operator_token"]
        self.connection = Connection(self.port)
        self._catalog: dict[str, Any] = {}

    def build_v1_request(self, name: str, n: int) -> bytes:
        if not self._catalog:
            tools = json.loads(self.connection.send_request(build_request("/api/v1/flow-tools?include=write")))["tools"]
            self._catalog = {entry["deployment_id"]: entry["manifest"] for entry in tools}
        manifest = self._catalog[name]
        body = {
            "api_version": 1,
            "flow": f"{manifest['flow']['name']}@{manifest['flow']['digest']}",
            "deployment_id": name,
            "manifest_digest": manifest["digest"],
            "input": {"n": n},
            "input_digest": "sha256:" + hashlib.sha256(b'{"n":%d}' % n).hexdigest(),
            "mode": "sync",
            "wait_ms": 25_000,
        }
        return build_request(f"/api/v1/flow-tools/{name}/invoke", body, f"Idempotency-Key: {uuid.uuid4()}\r\n")

    def build_mcp_request(self, name: str, n: int) -> bytes:
        meta = {
            "io.modelcontextprotocol/protocolVersion": MCP_VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"name": name, "arguments": {"n": n}, "_meta": meta}
        headers = f"MCP-Protocol-Version: {MCP_VERSION}\r\nMcp-Method: tools/call\r\nMcp-Name: {name}\r\n"
        return build_request("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers)

    def assert_result(self, request: bytes, expected: int) -> None:
        response = self.connection.send_request(request)
        assert b'{"result":%d}' % expected in response, f"expected the result {expected}, got {response[-900:]!r}"

    def start_runs(self, name: str, count: int, query: str = "") -> list[Any]:
        """Invokes the flow `name` `count` times over concurrent connections, and returns the receipts."""
        connections = [Connection(self.port) for _ in range(min(count, 250))]
        request, responses = build_request(f"/tools/{name}{query}", {"n": 0}), list[bytes]()
        while batch := connections[: count - len(responses)]:
            for connection in batch:
                connection.socket.sendall(request)
            responses += [connection.receive() for connection in batch]
        return [json.loads(response) for response in responses]


@contextmanager
def start_server(
    directory: Path, *flows: str, env: dict[str, str] | None = None, wrapper: Sequence[str] = ()
) -> Iterator[Server]:
    """Kills the server with SIGKILL on exit, which simulates a crash."""
    command: list[str | Path] = [*wrapper, WEIR, "serve", *flows, "--listen", "127.0.0.1:0", "--format", "json"]
    with subprocess.Popen(
        command, cwd=directory, env=build_environment(directory) | (env or {}), stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout
            yield Server(process.pid, json.loads(process.stdout.readline()))
        finally:
            process.kill()
