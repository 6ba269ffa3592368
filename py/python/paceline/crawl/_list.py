"""Reads a list of URLs."""

from __future__ import annotations

import sys
from pathlib import Path

from paceline.crawl._urls import as_seen, starting_url


def read_list(name: str) -> list[str]:
    """One URL on each line, apart from blank ones and # comments. `-` is standard input."""
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{name!r}, line {line}: this is not UTF-8; save the list as that"
        ) from None
    urls = []
    for number, line_text in enumerate(map(as_seen, text.splitlines()), 1):
        if line_text and not line_text.startswith("#"):
            try:
                urls.append(starting_url(line_text))
            except ValueError as error:
                raise ValueError(f"{name!r}, line {number}: {error}") from None
    return urls
