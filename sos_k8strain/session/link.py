"""The kernel's line to one agent. It outlasts connections: commands are taken once, and events come in order."""

import contextlib
import select
import socket
import threading
import time

from sos_k8strain.backends.contract import PodGroup
from sos_k8strain.model.errors import K8sTrainError
from sos_k8strain.model.stream import SILENCE_SECONDS, Stream
from sos_k8strain.runtime.wire import PROTOCOL, Frame, FrameReader, WireError, frame
from sos_k8strain.session.inbox import Inbox

_RETRY_SECONDS = (0.02, 5.0)
_FULL_INBOX_SECONDS = 0.02


class Link:
    """Besides the agent's events it posts its own: `up`, `down`, `gap` and, last of all, `lost`."""

    def __init__(self, group: PodGroup, pod: str, token: str, inbox: Inbox) -> None:
        self._group = group
        self._pod = pod
        self._token = token
        self._inbox = inbox
        self._lock = threading.Lock()
        self._untaken: dict[int, Frame] = {}
        self._last_command = 0
        self._last_event = 0
        self._retry_delay = _RETRY_SECONDS[0]
        self._closed = threading.Event()
        self._alarm, self._alarm_button = socket.socketpair()
        self._alarm_button.setblocking(False)
        threading.Thread(target=self._serve, name=f"k8strain link {pod}", daemon=True).start()

    def send(self, command: Frame) -> int:
        """Never blocks. Returns the number that a reply will carry."""
        with self._lock:
            self._last_command += 1
            self._untaken[self._last_command] = command.with_fields(id=self._last_command)
            self._wake()
            return self._last_command

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._alarm_button.send(b"!")

    def _serve(self) -> None:
        try:
            reason = self._stay_connected()
        except Exception as error:  # a dead thread would leave its cell waiting for ever
            reason = f"cannot be followed ({error!r})"
        self._inbox.put(self._pod, frame("lost", reason=reason))
        with self._lock:
            self._alarm.close()
            self._alarm_button.close()

    def _stay_connected(self) -> str:
        while not self._closed.is_set():
            try:
                with contextlib.closing(self._group.connect(self._pod)) as stream:
                    if refusal := self._converse(stream):
                        return f"refused the connection: {refusal}"
            except (OSError, WireError, K8sTrainError) as error:
                self._inbox.put(self._pod, frame("down", reason=str(error)))
                with contextlib.suppress(K8sTrainError):  # an unreachable cluster says nothing of the pod
                    if not self._closed.is_set() and (fate := self._group.fate(self._pod)):
                        return fate
                self._closed.wait(self._retry_delay)
                self._retry_delay = min(self._retry_delay * 1.5, _RETRY_SECONDS[1])
        return "was released"

    def _converse(self, stream: Stream) -> str | None:
        stream.send(frame("hello", protocol=PROTOCOL, token=self._token, after=self._last_event).pack())
        reader = FrameReader()
        sent: int | None = None  # nothing is sent until the agent says how far it has come
        heard_at = time.monotonic()
        while not self._closed.is_set():
            if sent is not None:
                sent = self._send_after(sent, stream)
            if self._inbox.full and sent is not None:
                self._poll(None, _FULL_INBOX_SECONDS)
                heard_at = time.monotonic()
            elif stream.has_buffered() or self._poll(stream, heard_at + SILENCE_SECONDS - time.monotonic()):
                reader.feed(stream.receive())
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at >= SILENCE_SECONDS:
                raise TimeoutError(f"nothing heard for {SILENCE_SECONDS:.0f} s")
            while message := reader.pop():
                if message.type == "refused":
                    return str(message.header["reason"])
                if message.type == "welcome":
                    sent, self._retry_delay = message.header["id"], _RETRY_SECONDS[0]
                    self._inbox.put(self._pod, frame("up"))
                if message.type in ("welcome", "ack"):
                    with self._lock:
                        self._untaken = {id: each for id, each in self._untaken.items() if id > message.header["id"]}
                    stream.send(frame("seen", seq=self._last_event).pack())
                else:
                    self._deliver(message)
        return None

    def _send_after(self, sent: int, stream: Stream) -> int:
        with self._lock:
            last = self._last_command
            commands = [self._untaken[number] for number in range(sent + 1, last + 1)]
        if commands:
            stream.send(b"".join(command.pack() for command in commands))
        return last

    def _poll(self, stream: Stream | None, timeout: float) -> bool:
        """Waits for the stream or for a new command, and says whether the stream can be read."""
        poll = select.poll()
        for source in (self._alarm, stream) if stream else (self._alarm,):
            poll.register(source.fileno(), select.POLLIN)
        ready = {fd for fd, _ in poll.poll(max(timeout, 0) * 1000)}
        if self._alarm.fileno() in ready:
            self._alarm.recv(4096)
        return bool(ready - {self._alarm.fileno()})

    def _deliver(self, event: Frame) -> None:
        if event.header["seq"] > self._last_event + 1:
            self._inbox.put(self._pod, frame("gap"))
        self._last_event = event.header["seq"]
        self._inbox.put(self._pod, event)
