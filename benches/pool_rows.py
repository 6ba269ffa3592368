"""The rows of the pool and the crawler."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benches.row import Measure, Peer, Row, probe
from tests.servers import nginx

DOCS = Path("/usr/share/doc/python3/html")
UNREACHED = 1_000_000


@dataclass
class Crawled:
    pages: int
    rate: float
    refused: int
    seconds: float
    """Of CPU time, that of the parser's process included."""
    megabytes: float


def crawl(*arguments: str) -> Crawled:
    command = [sys.executable, "-m", "paceline", "crawl", *arguments, "--out=pages.jsonl"]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process,
    ):
        assert process.stderr is not None
        report = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(report)
    summary = r"(\d+) pages in .* ([\d.]+) requests/s, (\d+) refused"
    pages, rate, refused = re.findall(summary, report)[-1]
    seconds = usage.ru_utime + usage.ru_stime
    return Crawled(int(pages), float(rate), int(refused), seconds, usage.ru_maxrss * 1024 / 1e6)


@functools.cache
def python_docs() -> Crawled:
    with nginx(rate=50, burst=5, site=DOCS) as url:
        return crawl(f"{url}/index.html", "--rate=50/s", "--depth=2")


@functools.cache
def generated_site(pages: int) -> Crawled:
    """A tree in which each page has ten children, and ten more links that lead back."""
    with tempfile.TemporaryDirectory() as root:
        for page in range(pages):
            targets = [*range(10 * page + 1, 10 * page + 11), *(page // n for n in range(2, 12))]
            links = (f'<a href="{target}.html">link</a>' for target in targets if target < pages)
            Path(root, f"{page}.html").write_text("".join(links) + "<p>text</p>" * 200)
        with nginx(rate=UNREACHED, burst=UNREACHED, site=Path(root)) as url:
            done = crawl(f"{url}/0.html", f"--rate={UNREACHED}/s", "--depth=9", "--concurrency=16")
    if done.pages != pages:
        raise RuntimeError(f"{done.pages} of {pages} pages were crawled")
    return done


def pool_rows() -> Iterator[Row]:
    aiometer = Peer("aiometer", probe("pool", "overhead", "aiometer"))
    yield Row(
        "pool-overhead", "us", probe("pool", "overhead", "paceline"), aiometer, 1, "<", runs=5
    )
    for label, keys in (("1-key", 1), ("1m-keys", 1_000_000)):
        yield Row(
            f"pool-1m-jobs-{label}", "MB", probe("pool", "memory", keys), None, 400, "<", runs=1
        )

    yield Row("crawl-docs-429s", "", lambda: python_docs().refused, target=0, runs=1)
    yield Row("crawl-docs-rate", "%", lambda: 100 * python_docs().rate / 50, None, 95, ">=", runs=1)

    def of_site(pages: int, figure: str) -> Measure:
        return lambda: float(getattr(generated_site(pages), figure))

    for name, figure, unit in (("time", "seconds", "s"), ("memory", "megabytes", "MB")):
        fewer = Peer("our 3k pages", of_site(3000, figure))
        yield Row(f"crawl-30k-pages-{name}", unit, of_site(30_000, figure), fewer, 10, runs=1)
