"""A relay that makes a server seem far away: `delay.py HOST PORT SECONDS`. It prints its own port on that host."""

import contextlib
import socket
import sys
import threading
import time

host, port, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])


def relay(source, sink, delay):
    """Requests are small, so holding each piece back delays it once, and leaves the answers' speed alone."""
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            time.sleep(delay)
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


with socket.create_server((host, 0), backlog=128) as listener:
    print(listener.getsockname()[1], flush=True)
    while True:
        near, far = listener.accept()[0], socket.create_connection((host, port))
        for ends in ((near, far, seconds), (far, near, 0)):
            threading.Thread(target=relay, args=ends, daemon=True).start()
