"""pandas' timestamps, durations, periods and frequencies."""

from __future__ import annotations

from datetime import time, timedelta, tzinfo
from typing import Any

from .errors import CodecError, require
from .format import Builders, NoneType, expect
from .reader import Reader
from .writer import Writer

pd = require("pandas")
np = require("numpy")
builds = Builders()
HAS_UNITS = hasattr(pd.Timestamp, "as_unit")  # pandas 2 and later

# Frequencies go by class, since their short names changed: "M" became "ME", and "H" became "h".
_OFFSETS = {
    *("Nano", "Micro", "Milli", "Second", "Minute", "Hour", "Day", "Week", "WeekOfMonth", "LastWeekOfMonth"),
    *("BusinessDay", "BusinessHour", "CustomBusinessDay", "CustomBusinessHour"),
    *("DateOffset", "Easter", "FY5253", "FY5253Quarter"),
    *(
        span + edge
        for span in (
            *("Month", "SemiMonth", "BusinessMonth", "CustomBusinessMonth"),
            *("Quarter", "BQuarter", "HalfYear", "BHalfYear", "Year", "BYear"),
        )
        for edge in ("Begin", "End")
    ),
}
_OFFSET_OPTION = (int, float, str, time, timedelta, np.datetime64, np.integer, NoneType)


def write(writer: Writer, value: Any) -> Any:
    kind = type(value)
    if value is pd.NaT:
        return writer.node("calendar.NaT")
    if kind is pd.Timestamp:
        return writer.node("calendar.Timestamp", writer.tree(value.asm8), writer.tree(value.tzinfo))
    if kind is pd.Timedelta:
        return writer.node("calendar.Timedelta", writer.tree(value.asm8))
    if kind is pd.Period:
        return writer.node("calendar.Period", value.ordinal, writer.tree(value.freq))
    if kind is pd.arrays.PeriodArray:
        return writer.node("calendar.periods", writer.tree(value.asi8), writer.tree(value.freq))
    if kind is pd.arrays.DatetimeArray:
        in_utc = value.asi8.view(f"M8[{value.dtype.unit}]")
        return writer.node("calendar.zoned", writer.tree(in_utc), writer.tree(value.tz))
    if kind.__name__ in _OFFSETS and isinstance(value, pd.offsets.BaseOffset):
        options = {name: option for name, option in value.kwds.items() if name != "calendar"}  # `holidays` has it all
        return writer.node("calendar.offset", kind.__name__, value.n, bool(value.normalize), writer.tree(options))
    return writer.foreign(value)


def in_known_unit(times: Any) -> Any:
    """pandas 1 has only nanoseconds, and NumPy would convert to them with a silent overflow."""
    if HAS_UNITS or np.datetime_data(times.dtype)[0] == "ns":
        return times
    converted = times.astype(f"{times.dtype.kind}8[ns]")
    if not np.array_equal(converted.astype(times.dtype).view("i8"), times.view("i8")):
        raise CodecError("it holds times that the pandas there cannot count in nanoseconds. Install pandas 2 or later")
    return converted


def _native_zone(zone: tzinfo) -> Any:
    """Before version 3, pandas' own zones are pytz's, and with zoneinfo's, 1.5 misreads the hour that repeats."""
    return getattr(zone, "key", zone) if int(pd.__version__.partition(".")[0]) < 3 else zone


@builds("NaT")
def _missing(reader: Reader) -> Any:
    return pd.NaT


@builds("Timestamp", np.datetime64, (tzinfo, NoneType))
def _timestamp(reader: Reader, moment: Any, zone: tzinfo | None) -> Any:
    stamp = pd.Timestamp(in_known_unit(moment))
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_native_zone(zone))


@builds("Timedelta", np.timedelta64)
def _timedelta(reader: Reader, duration: Any) -> Any:
    return pd.Timedelta(in_known_unit(duration))


@builds("zoned", np.ndarray, tzinfo)
def _zoned(reader: Reader, in_utc: Any, zone: tzinfo) -> Any:
    expect(in_utc.dtype.kind == "M" and in_utc.ndim == 1)
    return pd.DatetimeIndex(in_known_unit(in_utc)).tz_localize("UTC").tz_convert(_native_zone(zone)).array


@builds("Period", int, pd.offsets.BaseOffset)
def _period(reader: Reader, ordinal: int, freq: Any) -> Any:
    return pd.Period(ordinal=ordinal, freq=freq)


@builds("periods", np.ndarray, pd.offsets.BaseOffset)
def _periods(reader: Reader, ordinals: Any, freq: Any) -> Any:
    expect(ordinals.dtype == np.int64 and ordinals.ndim == 1)
    return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(freq))


@builds("offset", str, int, bool, dict)
def _offset(reader: Reader, name: str, count: int, normalize: bool, options: dict[str, Any]) -> Any:
    expect(name in _OFFSETS)
    for option in options.values():
        expect(
            all(isinstance(item, _OFFSET_OPTION) for item in (option if type(option) in (tuple, list) else [option]))
        )
    if not hasattr(pd.offsets, name):
        raise CodecError(f"the pandas there has no frequency {name}. Upgrade it, or set .freq to None")
    return getattr(pd.offsets, name)(n=count, normalize=normalize, **options)
