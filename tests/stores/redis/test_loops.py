"""How a task's round trips leave its event loop, and how their answers come back."""

import asyncio
import contextvars
import gc
import os
import sys
import threading
import weakref

import pytest
import uvloop

from tests.programs import run as run_program
from tests.servers.redis import wait_until


class Deaf(asyncio.SelectorEventLoop):
    """Like the loop of Windows, it watches no socket for others."""

    def add_reader(self, *_):
        raise NotImplementedError


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop, Deaf])
def run(request):
    def run(coroutine):
        loop = request.param()
        try:
            return loop.run_until_complete(coroutine)
        finally:
            loop.close()

    return run


def workers():
    return sum(thread.name == "paceline-redis" for thread in threading.enumerate())


def test_answers_that_come_while_the_loop_stands_still_all_arrive(server, shared, run):
    limiter = shared("600/day")
    assert limiter.peek()

    async def main():
        tasks = [asyncio.ensure_future(limiter.try_acquire_async()) for _ in range(1000)]
        await asyncio.sleep(0)
        assert 1 <= workers() <= 32
        wait_until(lambda: server.script_calls() > 1000, "every round trip")
        return sum(map(bool, await asyncio.gather(*tasks)))

    assert run(main()) == 600


def test_a_closed_loop_leaves_no_file_open(shared, run):
    limiter = shared("1000/day")

    def files_after(loops):
        assert all(run(limiter.try_acquire_async()) for _ in range(loops))
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    # A worker may not yet have let go of the last.
    assert files_after(1) + 4 >= files_after(50)


def test_a_loop_keeps_no_variable_of_its_first_caller(shared, run):
    limiter, user = shared("10/day"), contextvars.ContextVar("user")

    async def request():
        user.set(value := threading.Event())
        assert await limiter.try_acquire_async()
        return weakref.ref(value)

    async def main():
        value = await asyncio.ensure_future(request())
        await asyncio.sleep(0)
        gc.collect()
        return value()

    assert run(main()) is None


def test_a_grant_for_a_loop_that_has_closed_is_given_back(server, shared, run):
    limiter = shared("5/day")
    assert limiter.peek()

    async def leave_a_task():
        task = asyncio.ensure_future(limiter.acquire_async(2))
        await asyncio.sleep(0.1)
        assert not task.done()

    with server.frozen():
        run(leave_a_task())

    def is_refunded():
        gc.collect()
        return server.script_calls() == 3

    wait_until(is_refunded, "the refund")
    assert limiter.available == 5


def test_the_threads_end_when_idle_and_others_come_when_needed(server, shared):
    limiter = shared("10/day")
    for _ in range(2):
        server.call("SCRIPT", "FLUSH")
        assert asyncio.run(limiter.try_acquire_async())
        assert workers() > 0
        wait_until(lambda: workers() == 0, "the threads to end")


def test_under_gevent_a_thread_that_is_none_does_not_stop_the_loop(server):
    program = f"""if True:
        from gevent import monkey
        monkey.patch_all()
        import asyncio, paceline
        limiter = paceline.Limiter("3/day", store="{server.url}?timeout=20", name="api")
        async def main():
            print(sum([bool(await limiter.try_acquire_async()) for _ in range(50)]))
        asyncio.run(main())
    """
    assert run_program("timeout", "60", sys.executable, "-c", program) == "3\n"
