"""The kernel's line to one agent. It outlasts connections: commands are taken once, and events come in order."""

import contextlib
import select
import socket
import threading
import time
from typing import Any, NamedTuple

from sos_k8strain.backends.contract import PodGroup
from sos_k8strain.backends.pod_exit import ExitKind, PodExit
from sos_k8strain.core.stream import Stream
from sos_k8strain.runtime.protocol import exit_record
from sos_k8strain.runtime.protocol.connection import Ack, Goodbye, Hello, Leaving, Refused, Seen, Welcome
from sos_k8strain.runtime.protocol.events import AgentEvent
from sos_k8strain.runtime.protocol.messages import MalformedMessage
from sos_k8strain.runtime.protocol.receiving import from_agent
from sos_k8strain.runtime.protocol.requests import A_co, Command, Ticket
from sos_k8strain.runtime.protocol.timeouts import TIMEOUTS
from sos_k8strain.runtime.protocol.wire import PROTOCOL, FrameReader
from sos_k8strain.session.pool.inbox import Inbox
from sos_k8strain.session.pool.notices import Connected, Disconnected, ExitRecordFound, Lost, OutputGap

_RETRY_SECONDS = (0.02, 5.0)
_FULL_INBOX_SECONDS = 0.02
_EXIT_RECORD_LINES = 1000  # a node counts a long line once for every 8 or 16 KiB


class Credentials(NamedTuple):
    token: str
    holder: str  # tells this kernel from another that has the token
    takes_over: str | None  # the name of the run
    gives_way: bool = False  # to any kernel, as a supervisor does


class _Unanswered(TimeoutError):
    """A connection was made, and no agent spoke on it."""


class Link:
    """Besides the agent's events it posts notices of its own."""

    def __init__(self, group: PodGroup, pod: str, credentials: Credentials, inbox: Inbox) -> None:
        """One that attaches must be connected before it is given a command, as it continues the last one's ids."""
        self.is_displaced = False
        self._group = group
        self._pod = pod
        self._token, self._holder, self._takes_over, self._gives_way = credentials
        self._heard_on = time.time()  # the wall clock, which goes on while a laptop sleeps
        self._doubted_at: float | None = None
        self._inbox = inbox
        self._lock = threading.Lock()
        self._untaken: dict[int, Command[Any]] = {}
        self._last_command = 0
        self._last_event = 0
        self._retry_delay = _RETRY_SECONDS[0]
        self._closed = threading.Event()
        self._alarm, self._alarm_button = socket.socketpair()
        self._alarm_button.setblocking(False)
        self._says_goodbye = False
        self._thread = threading.Thread(target=self._serve, name=f"k8strain link {pod}", daemon=True)
        self._thread.start()

    def send(self, command: Command[A_co]) -> Ticket[A_co]:
        """Never blocks."""
        with self._lock:
            self._last_command += 1
            self._untaken[self._last_command] = command.replace(id=self._last_command)
            self._wake()
            return Ticket(command, self._last_command)

    def await_goodbye(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))

    def close(self, *, says_goodbye: bool) -> None:
        """A port-forward takes a second to pass on a hang-up, in which the run would still count as watched."""
        self._says_goodbye = says_goodbye
        self._closed.set()
        with self._lock:
            self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._alarm_button.send(b"!")

    def _serve(self) -> None:
        ended = self._stay_connected()
        self._inbox.put(self._pod, Lost(ended, unheard=time.time() - self._heard_on))
        with self._lock:
            self._alarm.close()
            self._alarm_button.close()

    def _stay_connected(self) -> PodExit:
        while not self._closed.is_set():
            try:
                with contextlib.closing(self._group.connect(self._pod)) as stream:
                    if ended := self._converse(stream):
                        return ended
            except MalformedMessage as error:  # a new connection would only replay it
                return PodExit(ExitKind.FAILED, f"sent {error}, and was given up")
            except Exception as error:  # whatever a sign-in plugin raises, it is no reason to give up the pod
                self._inbox.put(self._pod, Disconnected(str(error)))
                if not self._closed.is_set() and (ended := self._exit_after(error)):
                    return ended
                self._closed.wait(self._retry_delay)
                self._retry_delay = min(self._retry_delay * 1.5, _RETRY_SECONDS[1])
        return PodExit(ExitKind.RELEASED)

    def _exit_after(self, error: Exception) -> PodExit | None:
        try:
            ended = self._group.exit_of(self._pod)
        except Exception:  # an unreachable cluster says nothing of the pod
            self._doubted_at = None
            return None
        if not ended and isinstance(error, _Unanswered):
            ended = PodExit(ExitKind.UNRESPONSIVE, "it is listed as running, but its agent says nothing")
        if not ended or ended.kind is ExitKind.UNRESPONSIVE:
            self._doubted_at = (self._doubted_at or time.monotonic()) if ended else None
            return (
                ended if self._doubted_at and time.monotonic() - self._doubted_at >= TIMEOUTS.unresponsive_pod else None
            )
        if ended.kind is not ExitKind.DELETED:
            self._read_exit_record()
        return ended

    def _read_exit_record(self) -> None:
        """What happened while there was no connection, from the log of a pod that has ended since."""
        with contextlib.suppress(Exception):  # a cell that is not seen to end leaves the log where it is
            lines = (line.partition(" ")[2] for line in self._group.log(self._pod, _EXIT_RECORD_LINES))
            if found := exit_record.read(lines, self._token):
                self._last_event = found.status.since if self._takes_over else self._last_event
                self._inbox.put(self._pod, ExitRecordFound(found.status))
                for event in found.events:
                    if event.seq > self._last_event:
                        self._deliver(event)

    def _converse(self, stream: Stream) -> PodExit | None:
        """Returns why the pod has ended, if that has come out."""
        hello = Hello(protocol=PROTOCOL, token=self._token, holder=self._holder, after=self._last_event)
        stream.send(hello.replace(take=self._takes_over, yields=self._gives_way).pack())
        reader = FrameReader()
        sent: int | None = None  # nothing is sent until the agent says how far it has come
        heard_at = time.monotonic()
        while not self._closed.is_set():
            if sent is not None:
                sent = self._send_after(sent, stream)
            if self._inbox.full and sent is not None:
                self._poll(None, _FULL_INBOX_SECONDS)
                heard_at = time.monotonic()
            elif stream.has_buffered() or self._poll(stream, heard_at + TIMEOUTS.silence - time.monotonic()):
                reader.feed(stream.receive())
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at >= TIMEOUTS.silence:
                raise (_Unanswered if sent is None else TimeoutError)(f"nothing heard for {TIMEOUTS.silence:.0f} s")
            for message in map(from_agent, iter(reader.pop, None)):
                if isinstance(message, Refused):
                    self.is_displaced = message.code == "taken"
                    return PodExit(ExitKind.TAKEN if self.is_displaced else ExitKind.REFUSED, message.reason)
                if isinstance(message, Leaving):
                    return self._group.exit_of(self._pod)
                self._heard_on = time.time()
                if isinstance(message, Welcome):
                    sent = self._take_welcome(message)
                if isinstance(message, Welcome | Ack):
                    with self._lock:
                        self._untaken = {id: each for id, each in self._untaken.items() if id > message.id}
                    stream.send(Seen(seq=self._last_event).pack())
                elif isinstance(message, AgentEvent):
                    self._deliver(message)
        if self._says_goodbye and sent is not None:
            stream.send(Goodbye().pack())
            while not any(isinstance(from_agent(frame), Goodbye) for frame in iter(reader.pop, None)):
                reader.feed(stream.receive())
        return None

    def _take_welcome(self, welcome: Welcome) -> int:
        if self._takes_over:
            with self._lock:
                self._last_command, self._last_event = welcome.id, welcome.after
        self._takes_over, self._retry_delay, self._doubted_at = None, _RETRY_SECONDS[0], None
        self._inbox.put(self._pod, Connected())
        return welcome.id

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

    def _deliver(self, event: AgentEvent) -> None:
        if event.seq > self._last_event + 1:
            self._inbox.put(self._pod, OutputGap())
        self._last_event = event.seq
        self._inbox.put(self._pod, event)
