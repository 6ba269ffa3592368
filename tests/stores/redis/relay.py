"""A relay in front of a server, which can lose a reply after the server has acted."""

import select
import socket
import threading
import time
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, listener, server):
        self.url = f"redis://127.0.0.1:{listener.getsockname()[1]}"
        self.on_next_reply = None
        """Called in place of passing the next reply on, after which the connection is cut."""
        self.splits_replies = False
        """Whether each reply is passed on in two parts, a moment apart."""
        self._listener, self._server = listener, server

    def serve(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                with near, socket.create_connection(("127.0.0.1", self._server.port)) as far:
                    self._carry(near, far)

    def _carry(self, near, far):
        while True:
            ready = select.select([near, far, self._listener], [], [])[0][0]
            if ready is self._listener or not (data := ready.recv(65536)):
                return
            if ready is far and self.on_next_reply:
                action, self.on_next_reply = self.on_next_reply, None
                action()
                return
            if ready is far and self.splits_replies:
                near.sendall(data[:-3])
                time.sleep(0.05)
                data = data[-3:]
            (near if ready is far else far).sendall(data)


@contextmanager
def relay(server):
    """It carries one connection at a time."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = Relay(listener, server)
        thread = threading.Thread(target=relay.serve)
        thread.start()
        try:
            yield relay
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
