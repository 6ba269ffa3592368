"""One request's way through its limits, whatever the protocol."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from paceline._native import Decision, Gate, Guard, Wait
from paceline.server import _workers
from paceline.server._frameworks import marks, pattern
from paceline.server._options import Configured
from paceline.server._refusal import Refusal
from paceline.server._request import Request
from paceline.server._rule import Rule, cost_of, key_of, limits_of

Shown = tuple[int, Sequence[tuple[bytes, bytes]]]
"""The room that a grant leaves, and its headers."""


class Exchange:
    """A middleware makes one for each request, and the endpoint's limits find it in `current`."""

    __slots__ = ("held", "middleware", "scope", "shown")

    scope: Any
    """The ASGI scope, if there is one."""
    shown: Shown | None
    """The tightest grant, whose headers the response gets."""
    held: tuple[Decision, ...]
    middleware: Configured[Any]

    def peer(self) -> str:
        raise NotImplementedError

    def method(self) -> str:
        raise NotImplementedError

    def path(self) -> str:
        raise NotImplementedError

    def headers(self) -> dict[str, str]:
        """Named in lower case, with the lines of one name joined by commas."""
        raise NotImplementedError

    def has_sibling_workers(self) -> bool:
        raise NotImplementedError

    def address(self) -> str:
        name = self.middleware._forwarded
        forwarded = self.headers().get(name, "") if name else ""
        return self.middleware._guards.client(self.peer(), forwarded)

    def question(
        self, rule: Rule, endpoint: str | None, arguments: Sequence[object]
    ) -> tuple[Guard, str, bytes, int] | None:
        """The guard, route, key and cost to ask the core about; None if the request is exempt.

        A budget belongs to its name, or else to an endpoint under one pattern, or else, as the
        middleware's default, to the whole app.
        """
        if rule.name is not None:
            route = rule.name
        elif endpoint is None:
            route = "*"
        else:
            route = f"{pattern(self.scope, arguments)} {endpoint}"

        middleware = self.middleware
        limits: Any = rule.limits
        cost: Any = rule.cost
        if rule.is_fixed and middleware._is_by_peer:
            return middleware._guard(limits), route, middleware._peer_keys[self.peer()], cost

        if callable(limits) and (limits := limits_of(limits(Request(self, arguments)))) is None:
            return None
        if callable(cost):
            cost = cost_of(cost(Request(self, arguments)))
        # The first byte keeps the kinds of key apart, so none can pass for another's address.
        if (key := rule.key or middleware._key) is None:
            who = b"@" + self.address().encode()
        elif (value := key(Request(self, arguments))) is None:
            who = b"?" + self.address().encode()
        else:
            who = b"=" + key_of(value)
        return middleware._guard(limits), route, who, cost

    def admit(
        self, rule: Rule, endpoint: str | None = None, arguments: Sequence[object] = ()
    ) -> Refusal | None:
        question = self.question(rule, endpoint, arguments)
        return question and self.record(Guard.check(*question), arguments)

    async def admit_async(
        self, rule: Rule, endpoint: str | None = None, arguments: Sequence[object] = ()
    ) -> Refusal | None:
        if not self.middleware._is_remote:
            return self.admit(rule, endpoint, arguments)
        if (question := self.question(rule, endpoint, arguments)) is None:
            return None
        step = Guard.attempt(*question)
        return self.record(step if isinstance(step, Decision) else await _finish(step), arguments)

    def gate(self, rule: Rule, endpoint: str) -> Gate | None:
        """What asks the same question for later requests on this route, if only the peer varies."""
        middleware = self.middleware
        if not (rule.is_fixed and middleware._is_by_peer) or middleware._is_remote:
            return None
        if (found := marks(self.scope)) and (question := self.question(rule, endpoint, ())):
            guard, route, _, cost = question
            return Gate(guard, route, cost, middleware._peer_keys, found)
        return None

    def record(self, decision: Decision, arguments: Sequence[object]) -> Refusal | None:
        middleware = self.middleware
        details = decision.refusal()
        holds = not decision.is_done and details is None
        # A store keeps every limit but those that hold a lease.
        if not middleware._checked_workers and (holds or not middleware._has_store):
            middleware._checked_workers = True
            if self.has_sibling_workers():
                _workers.warn_once(middleware._has_store)
        if details:
            self.shown = None
            headers = {name.decode(): value.decode() for name, value in decision.headers}
            return self.edited(Refusal(429, headers, *details), arguments)
        if holds:
            self.hold(decision)
        self.show((decision.room, decision.headers))
        return None

    def show(self, grant: Shown) -> None:
        if self.shown is None or grant[0] <= self.shown[0]:
            self.shown = grant

    def edited(self, refusal: Refusal, arguments: Sequence[object]) -> Refusal:
        edit: Any = self.middleware._on_refusal
        if edit and edit(Request(self, arguments), refusal) not in (None, refusal):
            raise TypeError("on_refusal returns nothing: it sets refusal.body, .headers or .status")
        if isinstance(refusal.body, str):
            refusal.body = refusal.body.encode()
        # A name that was set in another letter case replaces the first.
        refusal.headers = {name.lower(): value for name, value in refusal.headers.items()}
        refusal.headers["content-length"] = str(len(refusal.body))
        return refusal

    def hold(self, decision: Decision) -> None:
        self.held += (decision,)

    def release(self) -> None:
        for decision in self.held:
            decision.release()


async def _finish(wait: Wait[Decision]) -> Decision:
    try:
        while not isinstance(step := wait.poll(), Decision):
            await step
        return step
    finally:
        wait.close()


current: ContextVar[Exchange] = ContextVar("paceline.server.exchange")
# Python would bind a method of an imported name anew for each call.
get_current, set_current, reset_current = current.get, current.set, current.reset


def current_exchange() -> Exchange:
    try:
        return current.get()
    except LookupError:
        raise RuntimeError(
            "an endpoint has a paceline limit, but the request did not come through paceline's "
            "middleware: add paceline.server.asgi.Middleware (FastAPI, Starlette), "
            "paceline.server.wsgi.Middleware (Flask) or paceline.server.django.Middleware"
        ) from None
