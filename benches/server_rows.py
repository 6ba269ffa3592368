"""What a limit costs a FastAPI route, under uvicorn and wrk."""

import functools
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median

from benches.row import Measure, Peer, Row
from tests.servers.nginx import free_port
from tests.servers.redis import wait_until

STARTS = 15
TURN_SECONDS = 0.02
WARM_UP_TURNS = 20
TURNS = 80
APPS = ("unlimited", "paceline", "slowapi")


@dataclass(frozen=True)
class Sample:
    rate: float
    cpu: float
    """The server's microseconds of CPU for each request."""


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]

    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def take_a_turn(self) -> float:
        """Lets it run for a moment, and says for how long."""
        start = time.perf_counter()
        self.process.send_signal(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        self.process.send_signal(signal.SIGSTOP)
        return time.perf_counter() - start


@contextmanager
def uvicorn(app: str) -> Iterator[Server]:
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    options = ["--factory", f"--port={port}", "--log-level=warning", "--no-access-log"]
    options += ["--loop=uvloop", "--http=httptools"]

    def answers() -> bool:
        try:
            with urllib.request.urlopen(url, timeout=10) as response:
                return ("ratelimit" in response.headers) == (app == "paceline")
        except OSError:
            return False

    command = [sys.executable, "-m", "uvicorn", f"benches.served:{app}", *options]
    with subprocess.Popen(command) as process:
        try:
            wait_until(answers, "uvicorn to start")
            process.send_signal(signal.SIGSTOP)
            os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            yield Server(url, process)
        finally:
            process.kill()


@contextmanager
def wrk(url: str) -> Iterator[Callable[[], int]]:
    """Loads `url` until the function that it gives is called, which counts the replies."""
    core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, "wrk", "-t1", "-c16", "-d60s", "--timeout=60s", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def finish() -> int:
            process.send_signal(signal.SIGINT)
            report = process.communicate()[0]
            served = re.search(r"(\d+) requests in", report)
            if served is None or "Non-2xx" in report or "errors" in report:
                raise RuntimeError(f"not every request was served:\n{report}")
            return int(served[1])

        try:
            yield finish
        finally:
            process.kill()


def load(servers: list[Server], turns: int) -> list[Sample]:
    """One runs at a time. The turns are short, so all meet the same states of the machine."""
    with ExitStack() as stack:
        counts = [stack.enter_context(wrk(server.url)) for server in servers]
        # Or the first server would spend a turn waiting for wrk to start.
        time.sleep(0.3)
        before = [server.cpu_seconds() for server in servers]
        spans = [[server.take_a_turn() for server in servers] for _ in range(turns)]
        served = [count() for count in counts]
    return [
        Sample(replies / sum(own), (server.cpu_seconds() - cpu) / replies * 1e6)
        for server, replies, cpu, *own in zip(servers, served, before, *spans, strict=True)
    ]


@functools.cache
def rounds() -> list[dict[str, Sample]]:
    """A process keeps its luck with the layout of memory, so each round starts the servers anew."""

    def one_round(first: int) -> dict[str, Sample]:
        apps = APPS[first:] + APPS[:first]
        with ExitStack() as stack:
            servers = [stack.enter_context(uvicorn(app)) for app in apps]
            load(servers, WARM_UP_TURNS)
            return dict(zip(apps, load(servers, TURNS), strict=True))

    return [one_round(number % len(APPS)) for number in range(STARTS)]


def server_rows() -> Iterator[Row]:
    def share() -> float:
        return median(100 * it["paceline"].rate / it["unlimited"].rate for it in rounds())

    def added(app: str) -> Measure:
        """Gives one round's figure at each call, so that the row pairs those of the same round."""
        numbers = cycle(range(STARTS))
        return lambda: (it := rounds()[next(numbers)])[app].cpu - it["unlimited"].cpu

    yield Row("server-fastapi-rate", "%", share, None, 90, ">=", runs=1)
    slowapi = Peer("slowapi", added("slowapi"))
    yield Row("server-fastapi-added", "us", added("paceline"), slowapi, 0.2, runs=STARTS)
