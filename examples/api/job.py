#!/usr/bin/env python3
"""Runs copies of a command as a detached job, and prints their output.

It uses Sluice's HTTP API and Python's standard library, and nothing else.
"""

import argparse
import base64
import json
import os
import ssl
import struct
import sys
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

Message = dict[str, Any]

TRIES = 8
END_OF_STREAM = 2
ENVELOPE = struct.Struct(">BI")  # Flags, and the length of what follows.


class Refused(Exception):
    """The manager answered with an error."""


class Manager:
    """The manager that SLUICE_TOKEN_FILE and SLUICE_ADDR name."""

    def __init__(self) -> None:
        text = Path(os.environ["SLUICE_TOKEN_FILE"]).read_text("utf-8-sig")
        text = text.strip()
        login = json.loads(text) if text.startswith("{") else {"token": text}
        self.address = os.environ.get("SLUICE_ADDR") or login["address"]
        self.token = login["token"]
        self.tls = ssl.create_default_context(
            cafile=os.environ.get("SLUICE_CA_FILE"),
            cadata=login.get("ca") or None)

    def call(self, method: str, request: Message) -> Message:
        """Makes a unary call, which must be one that is safe to repeat."""
        body = json.dumps(request).encode()
        with self._post(method, "application/json", body) as response:
            answer: Message = json.load(response)
        return answer

    def stream(self, method: str, request: Message) -> Iterator[Message]:
        """Makes a call that is answered with a stream."""
        body = json.dumps(request).encode()
        body = ENVELOPE.pack(0, len(body)) + body
        with self._post(method, "application/connect+json", body) as response:
            while True:
                flags, size = ENVELOPE.unpack(response.read(ENVELOPE.size))
                message = json.loads(response.read(size))
                if flags & END_OF_STREAM:
                    break
                yield message
        if "error" in message:
            raise Refused(f"{method}: {message['error']['message']}")

    def leases(self, app: str) -> Iterator[Message]:
        """Lists an app's leases, live or ended, a page at a time."""
        request: Message = {"app": app, "ended": True}
        while True:
            page = self.call("ListLeases", request)
            yield from page.get("leases", [])
            if "next" not in page:
                return
            request["page"] = {"after": page["next"]}

    def _post(self, method: str, kind: str, body: bytes) -> HTTPResponse:
        request = urllib.request.Request(
            f"{self.address}/sluice.v1.Manager/{method}", body,
            {"Authorization": f"Bearer {self.token}", "Content-Type": kind})
        for attempt in range(TRIES):
            pause = 0.25 * 2**attempt
            try:
                response: HTTPResponse = urllib.request.urlopen(
                    request, context=self.tls)
                return response
            except urllib.error.HTTPError as error:
                problem = error.read().decode()
                if "Retry-After" in error.headers:
                    pause = float(error.headers["Retry-After"])
                elif error.code != 503:
                    break
            except OSError as error:
                problem = str(error)
            time.sleep(pause)
        raise Refused(f"{method}: {problem}")


def run(manager: Manager, copies: int, argv: list[str]) -> bool:
    """Runs the job, and says whether every copy succeeded."""
    app = manager.call("Submit", {
        # With a key, a repeated call finds the same job.
        "app": {"key": str(uuid.uuid4()), "name": "job.py"},
        "size": {"milliCpu": 250, "memMib": 64},
        "copies": copies,
        "command": {"argv": [base64.b64encode(os.fsencode(arg)).decode()
                             for arg in argv]},
    })
    app = manager.call("Wait", {"id": app["id"]})["app"]
    for lease in manager.leases(app["id"]):
        for output in manager.stream("Logs", {"lease": lease["id"]}):
            sys.stdout.buffer.write(base64.b64decode(output.get("stdout", "")))
            sys.stderr.buffer.write(base64.b64decode(output.get("stderr", "")))
    if "message" in app:
        print(app["message"], file=sys.stderr)
    return bool(app["state"] == "FINISHED")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=1, help="copies")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    try:
        sys.exit(0 if run(Manager(), options.n, options.command) else 1)
    except Refused as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
