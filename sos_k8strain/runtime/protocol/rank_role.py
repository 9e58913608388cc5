"""What a framework asks of a rank, besides running cells."""

from typing import NamedTuple, Optional

# After this, ranks begin whether or not the servers are ready: a server's code may be waiting for them.
SERVER_START_SECONDS = 60.0


class RankRole(NamedTuple):
    setup: str = ""  # code to run before the starting cell
    serves: bool = False
    starts_first: bool = False
    waits: bool = False  # for those that start first
    code: Optional[str] = None  # to run in place of the starting cell
