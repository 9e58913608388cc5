"""Files' bytes: sending and receiving them on the link, and telling whether two are the same."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import signal
import stat
import sys
from typing import BinaryIO

from ..peers.link import Connection
from ..protocol.sharing import FileEnd, FileStart

_CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 16


def send_file(connection: Connection, path: str) -> None:
    """As it is now, which may be later than its offer: a log can grow at any time."""
    try:
        file = _open_regular(path)
    except OSError as error:
        connection.send(FileStart())
        connection.send(FileEnd(whole=False, problem=str(error) if isinstance(error, PermissionError) else ""))
        return
    with file:
        before = os.fstat(file.fileno())
        size = before.st_size
        connection.send(FileStart(size=size, modified=before.st_mtime_ns, mode=stat.S_IMODE(before.st_mode)))
        sent = connection.socket.sendfile(file, 0, size) if size else 0
        for at in range(sent, size, _CHUNK_BYTES):  # it has been cut short
            connection.socket.sendall(bytes(min(_CHUNK_BYTES, size - at)))
        connection.send(FileEnd(whole=sent == size))


def receive_file(connection: Connection, path: str) -> FileEnd:
    start = connection.receive(FileStart)
    buffer, left = memoryview(bytearray(min(start.size, _CHUNK_BYTES))), start.size
    with open(path, "wb") as file:
        while left:
            if not (count := connection.reader.readinto1(buffer[:left])):
                raise ConnectionError("the connection was closed")
            left -= file.write(buffer[:count])
    os.chmod(path, start.mode | stat.S_IRUSR)
    os.utime(path, ns=(start.modified, start.modified))  # code often takes the newest file for its last checkpoint
    return connection.receive(FileEnd)


def digest(path: str, *, sampled: bool) -> str:
    """Empty for what cannot be read. A `sampled` one covers the file's two ends."""
    hashed = hashlib.sha256()
    try:
        with _open_regular(path) as file:
            if sampled:
                hashed.update(file.read(_SAMPLE_BYTES))
                file.seek(max(os.fstat(file.fileno()).st_size - _SAMPLE_BYTES, 0))
            while chunk := file.read(_CHUNK_BYTES):
                hashed.update(chunk)
    except OSError:
        return ""
    return hashed.hexdigest()


def is_open_for_writing(path: str) -> bool:
    """Linux gives no read lease on such a file."""
    if sys.platform != "linux":
        return False
    with contextlib.suppress(OSError), _open_regular(path) as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer that comes now would otherwise end us by SIGIO
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _open_regular(path: str) -> BinaryIO:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileNotFoundError(path)
    return open(fd, "rb")
