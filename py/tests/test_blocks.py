"""`with` and `async with`. A block that releases early shows which lease an exit took."""

import asyncio
import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from paceline import KeyedLimiter, Limiter, RateLimited


@pytest.fixture
def limiter():
    return Limiter("3 concurrent")


@pytest.fixture(params=["limiter", "hold"])
def shared(request, limiter):
    return limiter if request.param == "limiter" else limiter.hold()


FIVE_REMAIN = {"RateLimit": '"default";r=5;t=30'}


@pytest.fixture(params=["limiter", "hold", "new hold", "view", "new view", "hold of a key"])
def rated(request, clock):
    """A limiter that waits for no release, and a function that gives what a block enters."""
    hosts = KeyedLimiter("100/s", clock=clock)
    plain, view = Limiter("100/s", clock=clock), hosts["a"]
    hold = plain.hold()
    return {
        "limiter": (plain, lambda: plain),
        "hold": (plain, lambda: hold),
        "new hold": (plain, plain.hold),
        "view": (view, lambda: view),
        "new view": (view, lambda: hosts["a"]),
        "hold of a key": (view, lambda: hosts.hold("a")),
    }[request.param]


def calls_that_pass(limiter):
    return sum(limiter.allow() for _ in range(10))


def test_a_lease_that_is_kept_stays_apart_from_later_blocks(limiter, shared):
    with shared:
        pass
    with shared as kept:
        assert "granted" in repr(kept)
    with shared as later:
        kept.release()
        assert later is not kept
        assert limiter.available == 2
    assert limiter.available == 3


class Forwarding:
    """A wrapper whose `__aenter__` is no coroutine, so that the statement awaits the limiter."""

    def __init__(self, inner):
        self.inner = inner

    def __enter__(self):
        return self.inner.__enter__()

    def __exit__(self, *error):
        return self.inner.__exit__(*error)

    def __aenter__(self):
        return self.inner.__aenter__()

    async def __aexit__(self, *error):
        return await self.inner.__aexit__(*error)


class WithDeadline(Forwarding):
    """Before Python 3.12, `wait_for` awaits the entry in a task of its own."""

    async def __aenter__(self):
        return await asyncio.wait_for(self.inner.__aenter__(), 60)


@pytest.mark.parametrize("wrap", [lambda it: it, Forwarding], ids=["statement", "wrapper"])
def test_open_blocks_are_in_flight(rated, wrap):
    limiter, block = rated

    def body():
        with wrap(block()):
            yield

    generators = [body() for _ in range(5)]
    for generator in generators:
        next(generator)
    limiter.observe(200, FIVE_REMAIN)
    assert calls_that_pass(limiter) == 0


@pytest.mark.parametrize("wrap", [lambda it: it, Forwarding], ids=["statement", "wrapper"])
def test_open_async_blocks_are_in_flight(rated, wrap, run):
    limiter, block = rated

    async def body(done):
        async with wrap(block()):
            await done.wait()

    async def main():
        done = asyncio.Event()
        tasks = asyncio.gather(*(body(done) for _ in range(5)))
        await asyncio.sleep(0)
        limiter.observe(200, FIVE_REMAIN)
        passed = calls_that_pass(limiter)
        done.set()
        await tasks
        return passed

    assert run(main()) == 0


def test_ended_blocks_are_not_in_flight_though_their_leases_are_kept(rated, run):
    (limiter, block), kept = rated, []

    async def main():
        with block() as lease:
            kept.append(lease)
        async with block() as lease:
            kept.append(lease)
        async with contextlib.AsyncExitStack() as stack:
            kept.append(stack.enter_context(block()))
            kept.append(await stack.enter_async_context(block()))

    run(main())
    limiter.observe(200, FIVE_REMAIN)
    assert calls_that_pass(limiter) == 5


def test_a_decorated_call_is_in_flight(rated):
    limiter, block = rated
    block()(lambda: limiter.observe(200, FIVE_REMAIN))()
    assert calls_that_pass(limiter) == 4


def test_observing_does_not_end_a_blocks_lease(rated):
    _, block = rated
    with block() as lease:
        lease.observe(200, FIVE_REMAIN)
        assert "granted" in repr(lease)
    assert "released" in repr(lease)


def test_a_statement_does_not_ask_for_its_task(script):
    printed = script("""
        import asyncio, paceline

        async def main():
            asyncio.current_task = None
            async with limiter as outer:
                with limiter as inner:
                    print(outer.remaining, inner.remaining)

        limiter = paceline.Limiter("3 concurrent")
        asyncio.run(main())
    """)
    assert printed == "2 1"


def test_nested_blocks_release_their_own_leases(limiter, shared):
    with shared as outer:
        with pytest.raises(KeyError), shared:
            assert limiter.available == 1
            raise KeyError
        assert limiter.available == 2
        outer.release()
        assert limiter.available == 3
    assert limiter.available == 3


@pytest.mark.parametrize("ending", [0, 1])
def test_generators_end_in_any_order_and_on_any_thread(limiter, shared, ending):
    def body():
        with shared as lease:
            yield lease

    generators = [body(), body()]
    leases = [next(generator) for generator in generators]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(generators[ending].close).result()
    leases[ending].release()
    assert limiter.available == 2
    generators[1 - ending].close()
    assert limiter.available == 3


@pytest.mark.parametrize("ending", [0, 1])
@pytest.mark.parametrize("waited", [False, True])
def test_async_generators_end_in_another_task(limiter, shared, run, ending, waited):
    async def body():
        async with shared as lease:
            yield lease

    async def main():
        generators, leases = [body(), body()], []
        for generator in generators:
            if waited:
                limiter.pause(1000)
                asyncio.get_running_loop().call_soon(limiter.resume)
            leases.append(await anext(generator))
        await asyncio.ensure_future(generators[ending].aclose())
        leases[ending].release()
        assert limiter.available == 2
        await generators[1 - ending].aclose()
        assert limiter.available == 3

    run(main())


@pytest.mark.parametrize("ending", [0, 1])
def test_exit_stacks_release_their_own_tasks_lease(limiter, shared, run, ending):
    leases = []

    async def body():
        async with contextlib.AsyncExitStack() as stack:
            leases.append(await stack.enter_async_context(shared))
            await asyncio.Future()

    async def main():
        tasks = [asyncio.create_task(body()) for _ in range(2)]
        await asyncio.sleep(0)
        tasks[ending].cancel()
        await asyncio.wait([tasks[ending]])
        leases[ending].release()
        assert limiter.available == 2

    run(main())
    assert limiter.available == 3


@pytest.mark.parametrize("ending", [0, 1])
@pytest.mark.parametrize("wrap", [Forwarding, WithDeadline, None])
def test_wrappers_release_their_own_tasks_lease(limiter, shared, run, ending, wrap):
    async def body(entered):
        if wrap is None:
            with Forwarding(shared) as lease:
                entered.set_result(lease)
                await asyncio.Future()
        async with wrap(shared) as lease:
            entered.set_result(lease)
            await asyncio.Future()

    async def main():
        entries = [asyncio.Future() for _ in range(2)]
        tasks = [asyncio.create_task(body(entered)) for entered in entries]
        leases = await asyncio.gather(*entries)
        tasks[ending].cancel()
        await asyncio.wait([tasks[ending]])
        leases[ending].release()
        assert limiter.available == 2

    run(main())
    assert limiter.available == 3


def test_an_exit_stack_leaves_a_statements_lease_alone(limiter, shared):
    stack = contextlib.ExitStack()
    first = stack.enter_context(shared)
    with shared:
        stack.close()
        first.release()
        assert limiter.available == 2
    assert limiter.available == 3


def test_a_wrapper_may_override_only_the_exit(limiter, shared):
    class Wrapper(Forwarding):
        __enter__ = shared.__enter__

    with Wrapper(shared):
        assert limiter.available == 2
    assert limiter.available == 3


@pytest.mark.parametrize("ending", [0, 1])
def test_an_exit_that_cannot_be_traced_frees_no_running_block(limiter, shared, ending):
    stacks = [contextlib.ExitStack(), contextlib.ExitStack()]
    leases = [stack.enter_context(shared) for stack in stacks]
    leases[ending].release()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stacks[ending].close).result()
    assert limiter.available == 2
    stacks[1 - ending].close()
    assert limiter.available == 3


def test_a_block_from_before_an_update_counts_until_its_own_exit():
    limiter = Limiter("100/s")

    def body():
        with limiter:
            yield

    earlier = body()
    next(earlier)
    limiter.update("3 concurrent")
    with limiter:
        assert limiter.available == 1
        earlier.close()
        assert limiter.available == 2
    assert limiter.available == 3


def test_an_exit_without_an_entry_raises(shared):
    with pytest.raises(RuntimeError, match="not entered"):
        shared.__exit__(None, None, None)


def test_tasks_and_threads_never_exceed_the_limit(limiter, shared):
    inside, seen = [], []

    async def task():
        async with shared:
            inside.append(None)
            await asyncio.sleep(0)
            seen.append(len(inside))
            inside.pop()

    async def tasks():
        await asyncio.gather(*(task() for _ in range(200)))

    def thread():
        for _ in range(200):
            with shared:
                inside.append(None)
                seen.append(len(inside))
                inside.pop()

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(job) for job in [thread, lambda: asyncio.run(tasks())] * 2]
    assert [job.result() for job in jobs] == [None] * 4
    assert (len(seen), limiter.available) == (800, 3)
    assert max(seen) <= 3


def test_hold_has_a_cost_and_a_timeout(clock, run):
    limiter = Limiter("10/min", clock=clock)
    hold = limiter.hold(cost=4, timeout=5)

    async def enter(hold):
        async with hold as lease:
            return lease.remaining

    with hold as lease:
        assert lease.remaining == 6
    assert run(enter(hold)) == 2
    with pytest.raises(RateLimited) as caught:
        run(enter(hold))
    assert (caught.value.reason, caught.value.retry_after) == ("timeout", 60)
    with pytest.raises(ValueError, match="never fit"):
        run(enter(limiter.hold(11)))


def test_entering_takes_nothing_until_it_is_awaited(limiter, shared):
    entering = shared.__aenter__()
    assert limiter.available == 3
    with pytest.raises(StopIteration) as stop:
        next(entering.__await__())
    assert (stop.value.value.remaining, limiter.available) == (2, 2)
    assert list(shared.__aexit__(None, None, None).__await__()) == []
    assert limiter.available == 3


def test_a_lease_is_an_async_context_manager(limiter, run):
    async def main():
        async with await limiter.acquire_async() as lease:
            assert (lease.remaining, limiter.available) == (2, 2)
        assert limiter.available == 3

    run(main())


@pytest.mark.parametrize("limit", ["1 concurrent", "1000000/s"])
def test_blocks_leak_no_objects(run, limit):
    limiter = Limiter(limit)

    async def growth():
        before = sys.getallocatedblocks()
        for _ in range(5000):
            async with limiter:
                pass
        return sys.getallocatedblocks() - before

    assert run(growth()) < 1000
