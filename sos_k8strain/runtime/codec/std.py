"""The standard library's exact numbers, collections and namespaces."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from .errors import require
from .format import Builders, NoneType
from .py import set_attributes, write_dict
from .reader import Reader
from .writer import Writer

builds = Builders()
_FACTORIES = {
    "None": None,
    **{kind.__name__: kind for kind in (bool, bytes, complex, dict, float, frozenset, int, list, set, str, tuple)},
}


def write(writer: Writer, value: Any) -> Any:
    kind = type(value)
    if kind is OrderedDict:
        return writer.node("std.OrderedDict", write_dict(writer, value), write_dict(writer, vars(value)))
    if kind is Counter:
        return writer.node("std.Counter", write_dict(writer, value))
    if kind is deque:
        return writer.node("std.deque", writer.items(value), value.maxlen)
    if kind is defaultdict:
        for name, factory in _FACTORIES.items():
            if value.default_factory is factory:
                return writer.node("std.defaultdict", name, write_dict(writer, value))
        return writer.foreign(value, "a defaultdict whose factory is not a built-in type", "Send dict() of it")
    if kind is SimpleNamespace:
        return writer.node("std.SimpleNamespace", write_dict(writer, vars(value)))
    # By name, so that a state_dict does not make us import these modules.
    name = f"{kind.__module__}.{kind.__qualname__}"
    if name == "argparse.Namespace":
        return writer.node("std.Namespace", write_dict(writer, vars(value)))
    if name == "decimal.Decimal":
        return writer.node("std.Decimal", writer.tree(str(value)))
    if name == "fractions.Fraction":
        return writer.node("std.Fraction", writer.tree(value.numerator), writer.tree(value.denominator))
    return writer.foreign(value)


@builds("OrderedDict", dict, dict)
def _ordered_dict(reader: Reader, items: dict[Any, Any], attributes: dict[Any, Any]) -> Any:
    return set_attributes(OrderedDict(items), attributes)


@builds("Counter", dict)
def _counter(reader: Reader, counts: dict[Any, Any]) -> Any:
    return Counter(counts)


@builds("deque", list, (int, NoneType))
def _deque(reader: Reader, items: list[Any], maxlen: int | None) -> Any:
    return deque(items, maxlen)


@builds("defaultdict", str, dict)
def _defaultdict(reader: Reader, factory: str, items: dict[Any, Any]) -> Any:
    return defaultdict(_FACTORIES[factory], items)


@builds("SimpleNamespace", dict)
def _simple_namespace(reader: Reader, attributes: dict[Any, Any]) -> Any:
    return set_attributes(SimpleNamespace(), attributes)


@builds("Namespace", dict)
def _namespace(reader: Reader, attributes: dict[Any, Any]) -> Any:
    return set_attributes(require("argparse").Namespace(), attributes)


@builds("Decimal", str)
def _decimal(reader: Reader, text: str) -> Any:
    return require("decimal").Decimal(text)


@builds("Fraction", int, int)
def _fraction(reader: Reader, numerator: int, denominator: int) -> Any:
    return require("fractions").Fraction(numerator, denominator)
