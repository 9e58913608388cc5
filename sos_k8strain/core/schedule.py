"""Cron schedules, as Kubernetes reads them. The libraries are imported late, because supervisors need neither."""

import datetime
import re
import zoneinfo
from dataclasses import dataclass

_ALIASES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_ITEM = r"(?:\*|(?:\d{1,2}|[a-z]{3})(?:-(?:\d{1,2}|[a-z]{3}))?)(?:/\d{1,2})?"
_FIELD = re.compile(rf"{_ITEM}(?:,{_ITEM})*", re.ASCII)
_WEEKDAY_ITEM = re.compile(r"(?<![^,])(?:(\d)-)?7(?![^,])")


@dataclass(frozen=True)
class Schedule:
    cron: str
    zone: str

    def __str__(self) -> str:
        return f'"{self.cron}" in {self.zone}'

    def next_time(self) -> str:
        from cronsim import CronSim

        return f"{next(CronSim(self.cron, datetime.datetime.now(zoneinfo.ZoneInfo(self.zone)))):%a %Y-%m-%d %H:%M}"


def read_cron(text: str) -> str:
    """Raises ValueError saying what it needs."""
    from cronsim import CronSim, CronSimError

    need = 'minute, hour, day, month and weekday, as in "0 2 * * *", or @daily'
    text = text.lower().replace("?", "*")
    fields = _ALIASES.get("@" + text.removeprefix("@"), text).split()
    if len(fields) != 5 or not all(map(_FIELD.fullmatch, fields)):
        raise ValueError(need)
    # Kubernetes knows Sunday only as 0.
    fields[4] = _WEEKDAY_ITEM.sub(lambda sunday: f"{sunday[1]}-6,0" if sunday[1] else "0", fields[4])
    try:
        CronSim(cron := " ".join(fields), datetime.datetime.now())
    except CronSimError as error:
        raise ValueError(f"{need} ({str(error).lower()})") from None
    return cron


def read_zone(text: str) -> str:
    """Raises ValueError saying what it needs."""
    zones = {zone.lower(): zone for zone in zoneinfo.available_timezones() - {"localtime", "Factory"}}
    if not (zone := zones.get(text.lower().replace(" ", "_"))):
        raise ValueError("a zone's name, such as Europe/Berlin or UTC")
    return zone


def local_zone() -> str:
    """UTC where this machine does not tell."""
    import tzlocal

    try:
        return read_zone(tzlocal.get_localzone_name() or "UTC")
    except (ValueError, LookupError, OSError):
        return "UTC"
