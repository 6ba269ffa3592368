"""Signals and stops that come while a call waits for its reply."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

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


@pytest.fixture(params=["plain", "tls"])
def server_and_url(request):
    """The URL is ready for one more option."""
    with redis.tls() as group:
        server = group.servers[0]
        yield server, f"{group.url}&" if request.param == "tls" else f"{server.url}?"


def test_signals_are_not_taken_for_an_outage(server_and_url, logged):
    (server, url), frozen = server_and_url, threading.Event()
    limiter = paceline.Limiter("5/hour", store=f"{url}timeout=20s", name="a", on_store_error="deny")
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


def test_signals_do_not_put_the_timeout_off(server_and_url):
    server, url = server_and_url
    limiter = paceline.Limiter("5/s", store=f"{url}timeout=200ms", name="a", on_store_error="deny")
    redis.wait_until(limiter.peek, "a connection")
    with server.frozen(), pestered():
        assert limiter.try_acquire().reason == "store"


def test_an_endless_reply_does_not_put_the_timeout_off():
    def drip():
        with listener.accept()[0] as client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in (b"+OK\r\n", b"$100000\r\n"):
                client.recv(65536)
                client.sendall(start)
            for _ in range(10_000):
                client.sendall(b"x")
                time.sleep(0.0005)
            finished.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        finished, thread = threading.Event(), threading.Thread(target=drip)
        thread.start()
        url = f"redis://127.0.0.1:{listener.getsockname()[1]}?timeout=200ms"
        assert not paceline.Limiter("5/s", store=url, name="api", on_store_error="deny").allow()
        thread.join()
    assert not finished.is_set()


def stopped_in_a_call(server, timeout, last_stop, forgets_scripts=False):
    """What a process prints, of that call and of one half a second later."""
    program = f"""if True:
        import paceline, time
        store = "{server.url}?timeout={timeout}"
        limiter = paceline.Limiter("5/hour", store=store, name="api", on_store_error="deny")
        while not limiter.peek():
            time.sleep(0.01)
        print(flush=True)
        input()
        print(limiter.allow())
        time.sleep(0.5)
        print(limiter.peek())
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        child.stdout.readline()
        if forgets_scripts:
            server.call("SCRIPT", "FLUSH")
        with server.frozen():
            print(file=child.stdin, flush=True)
            for _ in range(5):
                child.send_signal(signal.SIGCONT)
                time.sleep(0.02)
                child.send_signal(signal.SIGSTOP)
                os.waitpid(child.pid, os.WUNTRACED)
        time.sleep(last_stop)
        child.send_signal(signal.SIGCONT)
        return child.stdout.read().split()


@pytest.mark.parametrize("last_stop", [0, 2.1], ids=["brief", "past_the_timeout"])
def test_a_process_that_is_stopped_and_continued_gets_its_reply(server, last_stop):
    assert stopped_in_a_call(server, "2s", last_stop) == ["True", "True"]
    assert server.script_calls() == 3


def test_a_long_stop_does_not_bring_as_long_an_outage(server):
    assert stopped_in_a_call(server, "400ms", 2, forgets_scripts=True)[1] == "True"
