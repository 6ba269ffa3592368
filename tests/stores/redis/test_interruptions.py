"""Signals and stops that come while a call waits for its reply."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

import paceline
from tests.servers import redis


@contextmanager
def pestered():
    """Sends this thread a signal every millisecond."""
    target, done = threading.get_ident(), threading.Event()

    def pester():
        while not done.wait(0.001):
            signal.pthread_kill(target, signal.SIGUSR1)

    before, thread = signal.signal(signal.SIGUSR1, lambda *_: None), threading.Thread(target=pester)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("has_tls", [False, True])
def test_signals_are_not_taken_for_an_outage(logged, has_tls):
    with redis.tls() as group:
        server, frozen = group.servers[0], threading.Event()
        url = group.url if has_tls else f"{server.url}?timeout=20s"
        limiter = paceline.Limiter("5/hour", store=url, name="api", on_store_error="deny")
        assert limiter.allow()

        def freeze():
            with server.frozen():
                frozen.set()
                time.sleep(0.1)

        thread = threading.Thread(target=freeze)
        thread.start()
        frozen.wait()
        with pestered():
            passed = limiter.allow()
        thread.join()
        assert (passed, server.script_calls(), logged()) == (True, 2, [])


def test_signals_do_not_put_the_timeout_off(server, shared):
    limiter = shared("5/hour", timeout="200ms")
    redis.wait_until(limiter.peek, "a connection")
    with server.frozen(), pestered():
        assert limiter.try_acquire().reason == "store"


@pytest.mark.parametrize("last_stop", [0, 2.1], ids=["brief", "past_the_timeout"])
def test_a_process_that_is_stopped_and_continued_gets_its_reply(server, last_stop):
    program = f"""if True:
        import paceline
        store = "{server.url}?timeout=2s"
        limiter = paceline.Limiter("5/hour", store=store, name="api", on_store_error="deny")
        print(limiter.peek(), flush=True)
        input()
        print(limiter.allow())
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        assert child.stdout.readline() == "True\n"
        with server.frozen():
            print(file=child.stdin, flush=True)
            for _ in range(5):
                child.send_signal(signal.SIGCONT)
                time.sleep(0.03)
                child.send_signal(signal.SIGSTOP)
                os.waitpid(child.pid, os.WUNTRACED)
        time.sleep(last_stop)
        child.send_signal(signal.SIGCONT)
        assert (child.stdout.read(), server.script_calls()) == ("True\n", 2)
