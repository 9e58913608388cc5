"""Time zones by R's names for them. UTC stands in for one that the other side cannot name: the instant is the same."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_POSIX_OFFSET = re.compile(r"<[+-]\d{4}>([+-])([01]\d|2[0-3]):([0-5]\d)")


def name_of(zone: tzinfo | None, moment: datetime | None = None) -> str:
    """A zone that has no name becomes its offset, at `moment` if that varies."""
    if zone is None:
        return "UTC"
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's, pytz's
        return str(name)
    offset = zone.utcoffset(moment)
    if not offset or offset % timedelta(minutes=1):
        return "UTC"
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    shown, posix = ("+", "-") if offset > timedelta(0) else ("-", "+")  # POSIX counts westwards
    return f"<{shown}{hours:02}{minutes:02}>{posix}{hours:02}:{minutes:02}"


def named(name: str) -> tzinfo:
    if match := _POSIX_OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(offset if match[1] == "-" else -offset)
    try:
        return timezone.utc if name == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return timezone.utc
