"""A minimal HTTP/1.1 client for loopback. A library's overhead would exceed the duration of the timed calls."""

import json
import socket
from io import BufferedReader

from .settings import TOKEN


def build_request(path: str, body: object = None, headers: str = "", token: str = TOKEN) -> bytes:
    content = "" if body is None else json.dumps(body)
    return (
        f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        f"Accept: application/json, text/event-stream\r\n{headers}"
        f"Content-Length: {len(content)}\r\n\r\n{content}"
    ).encode()


def read_message(stream: BufferedReader) -> tuple[bytes, bytes]:
    """Reads an HTTP or LSP message, and returns its first line and its body. Both are empty at EOF."""
    lines = list(iter(lambda: stream.readline().strip().lower(), b""))
    if b"transfer-encoding: chunked" in lines:
        chunks = []
        while length := int(stream.readline(), 16):
            chunks.append(stream.read(length + 2)[:-2])
        stream.readline()
        return lines[0], b"".join(chunks)
    length = sum(int(line.split(b":")[1]) for line in lines if line.startswith(b"content-length:"))
    return b"".join(lines[:1]), stream.read(length)


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self._reader = self.socket.makefile("rb")

    def receive(self) -> bytes:
        status, body = read_message(self._reader)
        if not status.startswith(b"http/1.1 2"):
            raise RuntimeError(f"the server returned {status!r}: {body[:300]!r}")
        return body

    def send_request(self, message: bytes) -> bytes:
        self.socket.sendall(message)
        return self.receive()
