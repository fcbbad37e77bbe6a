#!/usr/bin/env python3
"""A mock `claude` that stores its files in the home directory.

It appends each call to calls.jsonl. responses.json maps a substring of the prompt to a list of responses, which are
returned in order. Without a match, it generates a response from the schema. The call whose number is in the file
`hang` blocks.
"""

import fcntl
import json
import sys
import time
from pathlib import Path
from typing import Any

HOME = Path.home()


def generate_sample(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return "sample"
    if "anyOf" in schema:
        return generate_sample(schema["anyOf"][0])
    if "enum" in schema:
        return schema["enum"][-1]
    if schema.get("type") == "object":
        return {name: generate_sample(field) for name, field in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return [generate_sample(schema.get("items"))]
    return {"number": 1, "integer": 1, "boolean": True}.get(schema.get("type", ""), "sample")


def main() -> None:
    options = dict(zip(sys.argv, sys.argv[1:]))
    prompt = json.load(sys.stdin)["message"]["content"]
    with (HOME / "calls.jsonl").open("a+") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        log.seek(0)
        earlier = [json.loads(line)["prompt"] for line in log]
        print(json.dumps({"prompt": prompt, "options": options}), file=log)
    if (HOME / "hang").exists() and (HOME / "hang").read_text() == str(len(earlier) + 1):
        (HOME / "hanging").touch()
        time.sleep(60)

    schema = json.loads(options.get("--json-schema", "null"))
    response = generate_sample(schema) if schema else {"sample": True}
    planned = json.loads((HOME / "responses.json").read_text()) if (HOME / "responses.json").exists() else {}
    for marker, responses in planned.items():
        if marker in prompt:
            response = responses[min(sum(marker in text for text in earlier), len(responses) - 1)]
    text = response if isinstance(response, str) else json.dumps(response)
    result = {"type": "result", "subtype": "success", "result": text, "total_cost_usd": 0.01}
    print(json.dumps(result | ({"structured_output": response} if schema else {})))


if __name__ == "__main__":
    main()
