"""How the answers to a task's round trips reach its event loop."""

import asyncio
import contextvars
import gc
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

import paceline
from tests.programs import run as run_program
from tests.servers import redis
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


def test_answers_that_come_while_the_loop_stands_still_all_arrive(server, shared, run):
    limiter, other = shared("1000/day"), shared("1000/day")

    async def main():
        tasks = [asyncio.ensure_future(limiter.try_acquire_async()) for _ in range(1000)]
        await asyncio.sleep(0)
        wait_until(lambda: not other.available, "every round trip")
        return sum(map(bool, await asyncio.gather(*tasks)))

    assert run(main()) == 1000


def test_a_loop_that_stands_still_past_the_timeout_gets_its_answer(shared, run, logged):
    limiter = shared("10/day", timeout="500ms")

    async def main():
        assert await limiter.try_acquire_async()
        task = asyncio.ensure_future(limiter.try_acquire_async())
        await asyncio.sleep(0)
        time.sleep(0.7)
        return await task

    assert run(main()).remaining == 8
    assert not logged()


def test_a_thread_is_answered_behind_a_loop_that_stands_still(shared, run):
    limiter = shared("10/day")

    async def main():
        assert await limiter.try_acquire_async()
        task = asyncio.ensure_future(limiter.try_acquire_async())
        await asyncio.sleep(0)
        with ThreadPoolExecutor() as pool:
            later = pool.submit(limiter.try_acquire).result()
        return (await task).remaining, later.remaining

    assert run(main()) == (8, 7)


def test_a_loop_is_answered_by_two_servers_and_after_a_hang_up(server, shared, run):
    async def main(*limiters):
        for remaining in reversed(range(6)):
            leases = await asyncio.gather(*(it.try_acquire_async() for it in limiters))
            assert [(bool(it), it.remaining) for it in leases] == [(True, remaining)] * 2
            if remaining == 3:
                assert server.call("CLIENT", "KILL", "TYPE", "normal")

    with redis.single() as other:
        run(main(shared("6/day"), paceline.Limiter("6/day", store=other.url, name="api")))


def test_a_closed_loop_leaves_no_file_open(shared, run):
    limiter = shared("1000/day")

    def files_after(loops):
        assert all(run(limiter.try_acquire_async()) for _ in range(loops))
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    # The store's thread may not yet have let go of the last.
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
        return server.script_calls() > 1 and limiter.available == 5

    wait_until(lambda: server.script_calls() == 2, "the grant")
    wait_until(is_refunded, "the refund")


def test_a_paced_queue_is_woken_in_order(shared, run):
    limiter, order = shared("200/s paced"), []

    async def go(number):
        async with limiter:
            order.append(number)

    async def main():
        await asyncio.gather(*map(go, range(30)))

    run(main())
    assert order == list(range(30))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_leaves_a_reply_to_its_parent(server, shared):
    limiter = shared("20/hour")
    assert limiter.peek()

    async def main():
        call = limiter.try_acquire_async(3)
        with server.frozen():
            answered = call.send(None)
            if not (child := os.fork()):
                call.close()
                os._exit(0)
        os.waitpid(child, 0)
        while not answered.done():
            await asyncio.sleep(0.01)
        with pytest.raises(StopIteration) as stopped:
            call.send(None)
        return stopped.value.value

    assert asyncio.run(main()).remaining == 17
    assert server.script_calls() == 2


def test_under_gevent_a_task_gets_its_answers(server):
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


def test_like_calls_on_one_key_share_a_command_and_each_gets_its_own_answer(server, shared):
    limiter = shared("70/day")
    assert limiter.peek()

    async def main():
        with server.frozen():
            costs = [1] * 50 + [2] * 50
            calls = [asyncio.ensure_future(limiter.try_acquire_async(it)) for it in costs]
            await asyncio.sleep(0)
        return await asyncio.gather(*calls)

    leases = asyncio.run(main())
    assert [it.remaining for it in leases if it] == [*range(69, 19, -1), *range(18, -1, -2)]
    assert all(it.retry_after > 86_000 for it in leases[60:]) and server.script_calls() == 5
    assert leases[30].settle(0) and limiter.available == 1
