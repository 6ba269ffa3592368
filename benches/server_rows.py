"""What a limit costs a FastAPI route, under uvicorn and wrk."""

import functools
import re
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benches.row import Peer, Row
from tests.servers.nginx import free_port
from tests.servers.redis import wait_until

STARTS = 5
ROUNDS = 6
APPS = ("unlimited", "paceline", "slowapi")


@dataclass(frozen=True)
class Sample:
    rate: float
    cpu: float
    """The server's microseconds of CPU for each request."""


@contextmanager
def uvicorn(app: str) -> Iterator[tuple[str, int]]:
    """Its URL and process id."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    options = ["--factory", f"--port={port}", "--log-level=warning", "--no-access-log"]
    options += ["--loop=uvloop", "--http=httptools"]

    def answers() -> bool:
        try:
            with urllib.request.urlopen(url) as response:
                return ("ratelimit" in response.headers) == (app == "paceline")
        except OSError:
            return False

    command = [sys.executable, "-m", "uvicorn", f"benches.served:{app}", *options]
    with subprocess.Popen(command) as process:
        try:
            wait_until(answers, "uvicorn to start")
            yield url, process.pid
        finally:
            process.kill()


def load(url: str, pid: int) -> Sample:
    def cpu_nanoseconds() -> int:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])

    before = cpu_nanoseconds()
    report = subprocess.check_output(["wrk", "-t1", "-c16", "-d1s", url], text=True)
    spent = cpu_nanoseconds() - before
    figures = re.search(r"(\d+) requests in.*Requests/sec: +([\d.]+)", report, re.DOTALL)
    if figures is None or "Non-2xx" in report:
        raise RuntimeError(f"not every request was served:\n{report}")
    return Sample(float(figures[2]), spent / 1000 / int(figures[1]))


@functools.cache
def rounds() -> list[dict[str, Sample]]:
    """A process keeps its luck with the layout of memory, so the servers start several times."""
    return [it for _ in range(STARTS) for it in rounds_of_one_start()]


def rounds_of_one_start() -> list[dict[str, Sample]]:
    """The apps take turns, so that each round sees one state of the machine. The first warms up."""
    with ExitStack() as stack:
        servers = {app: stack.enter_context(uvicorn(app)) for app in APPS}
        return [{app: load(*servers[app]) for app in APPS} for _ in range(ROUNDS + 1)][1:]


def server_rows() -> Iterator[Row]:
    def share() -> float:
        return median(100 * it["paceline"].rate / it["unlimited"].rate for it in rounds())

    def added(app: str) -> float:
        return median(it[app].cpu - it["unlimited"].cpu for it in rounds())

    yield Row("server-fastapi-rate", "%", share, None, 90, ">=", runs=1)
    slowapi = Peer("slowapi", lambda: added("slowapi"))
    yield Row("server-fastapi-added", "us", lambda: added("paceline"), slowapi, 0.2, runs=1)
