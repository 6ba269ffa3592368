"""One spelling for each URL, so that it is visited once."""

from __future__ import annotations

import re
from functools import lru_cache

from yarl import URL

from paceline.client._host import host_key
from paceline.crawl._settings import LONGEST_URL

_CONTROLS_AND_SPACE = "".join(map(chr, range(33)))
_BEFORE_QUERY = re.compile(r"[^?#]*")
_PASSWORD = re.compile(r"^((?:[a-zA-Z]+://)?[^:/]*):[^/]*@")
# Lists that were joined have a byte order mark at the start of each, and grep adds colours.
_INVISIBLE = re.compile(r"\ufeff|\x1b\[[0-9;]*[mK]")
_HOST = re.compile(r"[a-z0-9_.-]+|[0-9a-f.]*:[0-9a-f:.]+")


def resolve(base: URL, reference: str) -> str | None:
    """Where a link leads, without its fragment. None if that is no http or https URL."""
    # As browsers do: blanks round it do not count, and a backslash in its path is a slash.
    text = reference.strip(_CONTROLS_AND_SPACE).partition("#")[0]
    if len(text) > LONGEST_URL:
        return None
    if "\\" in text:
        text = _BEFORE_QUERY.sub(lambda path: path[0].replace("\\", "/"), text, count=1)
    try:
        url = base.join(URL(text))
        if url.scheme not in ("http", "https") or not _HOST.fullmatch(url.raw_host or ""):
            return None
        if url.raw_path == "/":
            url = url.with_path("/", keep_query=True)
        spelled = str(url)
    except ValueError:
        return None
    return spelled if len(spelled) <= LONGEST_URL else None


def starting_url(text: str) -> str:
    """A URL as a user gave it."""
    text = as_seen(text)
    if len(text) > LONGEST_URL:
        problem = f"is longer than {LONGEST_URL} characters"
    elif "\x1b" in text:
        problem = "has a terminal's control code in it"
    elif len(text.split()) > 1:
        problem = "has a blank in it: give one URL and nothing else, with %20 for a space"
    elif not text.lower().startswith(("http://", "https://")):
        problem = "must begin with http:// or https://"
    elif url := resolve(URL(), text):
        return url
    else:
        problem = "has no valid host and port"
    raise ValueError(f"the URL {_quote(text)} {problem}")


def allowed_host(text: str) -> str:
    """A host as a user gave it: `example.org`, `example.org:8080` or a URL."""
    text = as_seen(text)
    url = resolve(URL(), text if "://" in text else f"https://{text}")
    if url is None:
        raise ValueError(f"{_quote(text)} is not a host, such as example.org or example.org:8080")
    return host_of(url)


def as_seen(text: str) -> str:
    """A user's text as a terminal shows it, without the blanks round it."""
    return _INVISIBLE.sub("", text).strip()


def _quote(text: str) -> str:
    """For an error: short, escaped, and without a password."""
    return repr(_PASSWORD.sub(r"\1:***@", text[:LONGEST_URL], count=1)[:200])


def origin_of(url: str) -> str:
    """The scheme, host and port of a URL that `resolve` gave."""
    scheme, _, authority, _ = url.split("/", 3)
    return f"{scheme}//{authority.rpartition('@')[2]}"


def host_of(url: str) -> str:
    return _host_key(origin_of(url))


_host_key = lru_cache(4096)(host_key)
