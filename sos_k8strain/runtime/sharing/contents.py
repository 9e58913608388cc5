"""Files' bytes: sending and receiving them on the link, and telling whether two are the same."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import signal
import socket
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
        sent = 0
        while sent < size and (count := os.sendfile(connection.socket.fileno(), file.fileno(), sent, size - sent)):
            sent += count
        for at in range(sent, size, _CHUNK_BYTES):  # it has been cut short
            connection.socket.sendall(bytes(min(_CHUNK_BYTES, size - at)))
        connection.send(FileEnd(whole=sent == size))


def receive_file(connection: Connection, path: str) -> FileEnd:
    start = connection.receive(FileStart)
    with open(path, "wb") as file:
        copy = _splice if start.size > _CHUNK_BYTES and hasattr(os, "splice") else _copy
        if copy(connection.socket, file, start.size) < start.size:
            raise ConnectionError("the connection was closed")
    os.chmod(path, start.mode | stat.S_IRUSR)
    os.utime(path, ns=(start.modified, start.modified))  # code often takes the newest file for its last checkpoint
    return connection.receive(FileEnd)


def _copy(source: socket.socket, file: BinaryIO, size: int) -> int:
    buffer, copied = memoryview(bytearray(min(size, _CHUNK_BYTES))), 0
    while copied < size and (count := source.recv_into(buffer[: size - copied], 0, socket.MSG_WAITALL)):
        copied += file.write(buffer[:count])
    return copied


def _splice(source: socket.socket, file: BinaryIO, size: int) -> int:
    """With no copy through this process. Python has it from 3.10, on Linux."""
    (outlet, inlet), copied = os.pipe(), 0
    with open(outlet, "rb", 0), open(inlet, "wb", 0):
        with contextlib.suppress(OSError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        while copied < size and (held := os.splice(source.fileno(), inlet, min(size - copied, _CHUNK_BYTES))):
            copied += held
            while held:
                held -= os.splice(outlet, file.fileno(), held)
    return copied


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
