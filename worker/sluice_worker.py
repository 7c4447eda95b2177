"""Makes a Python program a worker of a Sluice pool.

Copy this file beside the program, do the slow set-up, and call serve():

    import numpy, sluice_worker
    sluice_worker.serve(lambda job: print(numpy.loadtxt(job.args[0]).mean()))
"""

from __future__ import annotations

import base64
import json
import os
import sys
from typing import Callable, NamedTuple

_FD_VARIABLE = "SLUICE_WORKER_FD"
_DECODER = json.JSONDecoder()


class Job(NamedTuple):
    """The first command of the lease that took the worker."""

    args: list[str]  # The whole command. No program's name is put first.
    env: dict[str, str]  # The command's own variables and the lease's.
    dir: str
    lease: str


def serve(handle: Callable[[Job], int | None]) -> None:
    """Says that the worker is ready, and calls handle for each job.

    Meanwhile os.environ, sys.argv[1:], the working directory and the standard
    streams are the job's. Its exit status is what handle returns or passes to
    sys.exit(). Any other exception ends the worker, as it would any program.
    """
    if _FD_VARIABLE not in os.environ:
        sys.exit("this program is a worker for a Sluice pool, "
                 f"and {_FD_VARIABLE} is not set")
    fd = int(os.environ.pop(_FD_VARIABLE))
    os.set_inheritable(fd, False)
    home, environ, argv = os.getcwd(), dict(os.environ), sys.argv
    stdin, say = sys.stdin, b"ready\n"
    # The first decoding is slow, so it is not left to the first job.
    _decode(b'{"args":[""],"env":{"":""},"dir":"","lease":""}')
    with open(fd, "rb") as node:
        while True:
            # The last job's reader may hold input that it did not use.
            sys.stdin = open(0, closefd=False, encoding=stdin.encoding,
                             errors=stdin.errors, newline="\n")
            sys.stdout.flush()
            sys.stderr.flush()
            os.write(fd, say)
            line = node.readline()
            if not line.endswith(b"\n"):
                return
            job = _decode(line)
            # Most are the worker's own already, and setting one is slow.
            for name, value in job.env.items():
                if environ.get(name) != value:
                    os.environ[name] = value
            if job.dir != home:
                os.chdir(job.dir)
            sys.argv = argv[:1] + job.args
            say = b"done %d\nready\n" % _run(handle, job)
            os.chdir(home)
            _restore(environ)


def _decode(line: bytes) -> Job:
    job = _DECODER.raw_decode(line.decode())[0]
    exact = job.get("base64")
    if exact is None:
        return Job(job["args"], job["env"], job["dir"], job["lease"])

    def text(encoded: str) -> str:
        return os.fsdecode(base64.b64decode(encoded))

    env = {text(name): text(value) for name, value in exact["env"].items()}
    args = [text(arg) for arg in exact["args"]]
    return Job(args, env, text(exact["dir"]), job["lease"])


def _run(handle: Callable[[Job], int | None], job: Job) -> int:
    status: object
    try:
        status = handle(job)
    except SystemExit as stop:
        status = stop.code
    if status is None:
        return 0
    if isinstance(status, int):
        return status & 0xFF
    print(status, file=sys.stderr)
    return 1


def _restore(environ: dict[str, str]) -> None:
    for name in os.environ.keys() - environ.keys():
        del os.environ[name]
    os.environ.update(environ)
