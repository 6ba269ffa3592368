"""An async endpoint remembers its first request's question. Later ones still get their own."""

import asyncio

import pytest
from fastapi import APIRouter, FastAPI
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount, Route

from paceline import ManualClock
from paceline.server import asgi, by_header, limit
from tests.protect.sites import SITES, get, statuses
from tests.protect.test_holding import Call


def limited(limits):
    @limit(limits)
    async def view():
        return None

    return view


def api(**options):
    app = FastAPI()
    app.add_middleware(asgi.Middleware, clock=ManualClock(), **options)
    return app


def site(*decorators, **options):
    return SITES["fastapi"]({"/": decorators}, True, clock=ManualClock(), **options)


def test_each_route_of_one_endpoint_has_its_own_budget():
    app, view = api(), limited("2/hour")
    app.get("/a")(view)
    app.get("/b")(view)
    assert statuses(app, *["/a", "/b"] * 3) == [200] * 4 + [429] * 2


def test_each_prefix_of_one_router_has_its_own_budget():
    app, router = api(), APIRouter()
    router.get("/in")(limited("2/hour"))
    for prefix in ("/a", "/b"):
        app.include_router(router, prefix=prefix)
    assert statuses(app, *["/a/in", "/b/in"] * 3) == [200] * 4 + [429] * 2


@pytest.mark.parametrize("paths", [["/in", "/a/in", "/b/in"], ["/a/in", "/b/in", "/in"]])
def test_each_mount_of_one_route_has_its_own_budget(paths):
    @limit("2/hour")
    async def view(request):
        return Response()

    route = Route("/in", view)
    app = Starlette(routes=[route, Mount("/a", routes=[route]), Mount("/b", routes=[route])])
    assert statuses(asgi.Middleware(app), *paths * 3) == [200] * 6 + [429] * 3


def test_each_middleware_of_one_app_has_its_own_budget():
    app = FastAPI()
    app.get("/")(limited("3/hour"))
    one, other = asgi.Middleware(app), asgi.Middleware(app)
    replies = [get(it, "/").status for it in [one, one, other, other] * 2]
    assert replies == [200] * 5 + [429, 200, 429]


def test_each_client_has_its_own_budget():
    app = site(limit("1/hour"))
    peers = ["192.0.2.1", "192.0.2.2", "::ffff:192.0.2.2", "2001:db8::1", "2001:db8::2"]
    assert [get(app, "/", peer).status for peer in peers] == [200, 200, 429, 200, 429]


@pytest.mark.parametrize(
    ("client", "peer"), [(["192.0.2.9", 1], "192.0.2.9"), (None, ""), ((None, 0), "")]
)
def test_a_client_in_another_form_is_the_same_client(client, peer):
    app = site(limit("1/hour"))

    async def in_that_form(scope, receive, send):
        await app(scope | {"client": client}, receive, send)

    async def status():
        call = Call(in_that_form, "/")
        await call.task
        return call.sent.get_nowait()["status"]

    assert [get(app, "/").status, asyncio.run(status())] == [200, 200]
    assert get(app, "/", peer).status == 429


@pytest.mark.parametrize(
    ("of_limit", "of_middleware"),
    [
        ({}, {"trusted_proxies": "192.0.2.1"}),
        ({}, {"key": by_header("x-forwarded-for")}),
        ({"key": by_header("x-forwarded-for")}, {}),
    ],
)
def test_clients_behind_one_peer_stay_apart(of_limit, of_middleware):
    app = site(limit("1/hour", **of_limit), **of_middleware)
    replies = [get(app, "/", x_forwarded_for=f"203.0.113.{it}").status for it in (1, 2, 3, 2)]
    assert replies == [200, 200, 200, 429]


@pytest.mark.parametrize("order", [1, -1])
def test_stacked_limits_are_all_charged_and_the_tightest_is_shown(order):
    decorators = [limit("9/hour", cost=3), limit("5/day")][::order]
    app = site(*decorators, default="50/hour", x_ratelimit=True)
    replies = [get(app, "/") for _ in range(4)]
    assert [it.status for it in replies] == [200, 200, 200, 429]
    assert [it.headers["x-ratelimit-remaining"] for it in replies] == ["6", "3", "0", "0"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("default", [None, "4/hour"])
def test_later_replies_are_those_that_a_function_would_give(order, default):
    def replies(form):
        decorators = [limit(form("15/hour"), cost=3), limit(form("6/day"))][::order]
        app = site(*decorators, default=default)
        return [(it.status, it.headers) for it in (get(app, "/") for _ in range(7))]

    fixed = replies(str)
    assert fixed == replies(lambda text: lambda request: text)
    assert len({headers["ratelimit"] for _, headers in fixed}) >= 4


def test_a_client_keeps_its_budget_among_thousands():
    app = site(limit("2/hour"))

    async def status(number):
        async def from_that_peer(scope, receive, send):
            await app(
                scope | {"client": (f"10.0.{number // 256}.{number % 256}", 1)}, receive, send
            )

        call = Call(from_that_peer, "/")
        await call.task
        return call.sent.get_nowait()["status"]

    async def main():
        return [await status(number) for number in [0, *range(5000), 0]]

    assert asyncio.run(main()) == [200] * 5001 + [429]


def test_a_tighter_default_is_still_shown():
    app = site(limit("9/hour"), default="3/hour", x_ratelimit=True)
    assert [get(app, "/").headers["x-ratelimit-remaining"] for _ in range(3)] == ["2", "1", "0"]


@pytest.mark.parametrize("limits", ["1 concurrent", "9/hour; 1 concurrent", "1/s from release"])
@pytest.mark.parametrize("form", [str, lambda text: lambda request: text], ids=["text", "function"])
def test_each_client_that_leaves_frees_its_place(limits, form):
    clock, started = ManualClock(), asyncio.Queue()
    app = FastAPI()
    app.add_middleware(asgi.Middleware, clock=clock)

    @app.get("/")
    @limit(form(limits))
    async def slow():
        started.put_nowait(None)
        await asyncio.Event().wait()

    async def is_admitted(call):
        entry = asyncio.ensure_future(started.get())
        await asyncio.wait([entry, call.task], return_when=asyncio.FIRST_COMPLETED)
        return not entry.cancel()

    async def main():
        calls = []
        for _ in range(3):
            calls.append(Call(app, "/"))
            assert await is_admitted(calls[-1])
            assert not await is_admitted(Call(app, "/"))
            calls[-1].leave()
            await asyncio.sleep(0)
            clock.advance(1)

    asyncio.run(main())


def test_a_limit_made_during_its_request_is_freed_when_the_client_leaves():
    started, app = asyncio.Event(), FastAPI()
    app.add_middleware(asgi.Middleware)

    async def slow():
        started.set()
        await asyncio.Event().wait()

    @app.get("/")
    async def lazy():
        return await limit("1 concurrent")(slow)()

    async def main():
        for _ in range(2):
            call = Call(app, "/")
            entry = asyncio.ensure_future(started.wait())
            await asyncio.wait([entry, call.task], return_when=asyncio.FIRST_COMPLETED)
            assert entry.done()
            started.clear()
            call.leave()
            await asyncio.sleep(0.01)

    asyncio.run(main())
