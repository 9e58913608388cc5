"""For an agent on its node's own network, which it shares with other pods' agents and with the node's daemons."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import socket
import struct

_PORTS = range(11000, 19000)  # above Kubernetes' own, and below the ranks'
_CHOICES = 4  # with a hundred ports in use on the node, all are taken for one pod in forty million
_GET_ADDRESS = 0x8915  # Linux's SIOCGIFADDR


def agent_ports(pod_uid: str) -> list[int]:
    """The agent takes the first that is free. Any kernel can work them out, so nothing need be stored."""
    digest = hashlib.sha256(pod_uid.encode()).digest()
    return [_PORTS[number % len(_PORTS)] for number in struct.unpack_from(f">{_CHOICES}I", digest)]


def listen(pod_uid: str) -> socket.socket:
    ports = agent_ports(pod_uid)
    for port in ports:
        try:
            return socket.create_server(("127.0.0.1", port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise SystemExit(f"The node's ports {ports} are all in use. Run the cell again, and others are tried.")


def interface_with(address: str) -> str | None:
    """Knows only an interface's first IPv4 address."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _GET_ADDRESS, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None
