"""Whose runs these are."""

import getpass
import os
import socket

_USER_VARIABLE = "_K8STRAIN_USER"


def act_for(user: str) -> None:
    """A supervisor's run is that of whoever submitted it, also to HDFS and Alluxio."""
    os.environ[_USER_VARIABLE] = user


def this_user() -> str:
    if user := os.environ.get(_USER_VARIABLE):
        return user
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a UID with no name
        return f"someone@{socket.gethostname()}"
