"""Dates, times and time zones. The zones of pytz and dateutil arrive as the standard library's."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from .errors import CodecError, MissingLibrary, require
from .format import Builders, NoneType, expect
from .reader import Reader
from .writer import Writer

builds = Builders()
# Strict, because zoneinfo turns a name into a file's path, or into a folder of the tzdata package.
_ZONE_NAME = re.compile(r"[A-Za-z][\w+-]*(/[A-Za-z][\w+-]*){0,3}", re.ASCII)


def write(writer: Writer, value: Any) -> Any:
    kind = type(value)
    if kind is timedelta:
        return writer.node("time.timedelta", value.days, value.seconds, value.microseconds)
    if kind is date:
        return writer.node("time.date", value.toordinal())
    if kind is time:
        zone = value.tzinfo
        if _is_third_party(zone) and value.utcoffset() is not None:
            zone = timezone(value.utcoffset())
        return writer.node("time.time", value.replace(tzinfo=None).isoformat(), value.fold, writer.tree(zone))
    if kind is datetime:
        zone, offset = value.tzinfo, value.utcoffset()
        if _is_third_party(zone) and _zone_name(zone) is None and offset is not None:
            zone = timezone(offset)
        clock = value.replace(tzinfo=None).isoformat()
        return writer.node("time.datetime", clock, value.fold, writer.tree(zone), writer.tree(offset))
    if kind is timezone:
        offset, *name = value.__getinitargs__()  # the only way to tell a given name from a made-up one
        return writer.node("time.offset", writer.tree(offset), writer.tree(name[0] if name else None))
    if isinstance(value, tzinfo):
        if zone_name := _zone_name(value):
            return writer.node("time.zone", zone_name)
        if _is_third_party(value) and (offset := value.utcoffset(None)) is not None:
            return writer.tree(timezone(offset))
        return writer.foreign(value, "a time zone without a name", "Convert the times to UTC")
    return writer.foreign(value)


def _is_third_party(zone: object) -> bool:
    return type(zone).__module__.partition(".")[0] in ("dateutil", "pytz")


def _zone_name(zone: object) -> str | None:
    """zoneinfo and pytz keep the name. dateutil keeps only the file that it read."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name is None:
        name = str(getattr(zone, "_filename", "")).partition("/zoneinfo/")[2]
    if name == "UTC" and _is_third_party(zone):
        return None  # as an offset, it needs no database
    return name if _ZONE_NAME.fullmatch(name) else None


@builds("timedelta", int, int, int)
def _timedelta(reader: Reader, days: int, seconds: int, microseconds: int) -> timedelta:
    return timedelta(days, seconds, microseconds)


@builds("date", int)
def _date(reader: Reader, ordinal: int) -> date:
    return date.fromordinal(ordinal)


@builds("time", str, int, (tzinfo, NoneType))
def _time(reader: Reader, clock: str, fold: int, zone: tzinfo | None) -> time:
    return time.fromisoformat(clock).replace(tzinfo=zone, fold=fold)


@builds("datetime", str, int, (tzinfo, NoneType), (timedelta, NoneType))
def _datetime(reader: Reader, clock: str, fold: int, zone: tzinfo | None, offset: timedelta | None) -> datetime:
    moment = datetime.fromisoformat(clock).replace(tzinfo=zone, fold=fold)
    if offset is None or moment.utcoffset() == offset:
        return moment
    # The instant must not move: pytz marks a repeated hour without `fold`, and zone databases differ.
    other = moment.replace(fold=1 - fold)
    return other if other.utcoffset() == offset else moment.replace(tzinfo=timezone(offset))


@builds("offset", timedelta, (str, NoneType))
def _offset(reader: Reader, offset: timedelta, name: str | None) -> timezone:
    return timezone(offset) if name is None else timezone(offset, name)


@builds("zone", str)
def _zone(reader: Reader, name: str) -> Any:
    expect(_ZONE_NAME.fullmatch(name))
    zoneinfo = require("zoneinfo")
    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError:
        if not zoneinfo.available_timezones():
            raise MissingLibrary("tzdata") from None
        raise CodecError("its time zone is not known there. Upgrade tzdata, or convert the times to UTC") from None
