"""A mock model provider on loopback. The content of every completion is `{"n": 1}`."""

import json
import socket
import threading

from .flows import Step
from .http_client import read_message

PROMPT: Step = {"use": "prompt", "with": {"model": "openai/m", "prompt": "Hi."}, "returns": {"n": "integer"}}


def start_mock_provider() -> dict[str, str]:
    """Starts the mock on daemon threads, and returns the environment variables that point Weir at it."""
    listener = socket.create_server(("127.0.0.1", 0))
    choice = {"message": {"content": '{"n": 1}'}, "finish_reason": "stop"}
    body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}).encode()
    response = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)

    def handle_connection(connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream:
            while any(read_message(stream)):
                connection.sendall(response)

    def accept_connections() -> None:
        while True:
            threading.Thread(target=handle_connection, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    return {"OPENAI_BASE_URL": f"http://127.0.0.1:{listener.getsockname()[1]}/v1"}
