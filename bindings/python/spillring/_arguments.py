"""Turns Python values into what the engine takes: the command's flags, and typed parameters."""

import datetime
import decimal
import numbers
import os
from collections.abc import Mapping, Sequence

from ._errors import UsageError

StrPath = str | os.PathLike[str]
Option = str | int | bool | Sequence[str] | None
Parameters = Sequence[object] | Mapping[str, object]


def location(path: StrPath) -> str:
    """A URL as it is, or a path that a later change of the working folder does not affect."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{path!r} is not a path")
    text = os.fspath(path)
    return text if "://" in text else os.path.join(os.getcwd(), os.path.expanduser(text))


def to_flags(options: Mapping[str, Option]) -> list[str]:
    """`date_order="dmy"` becomes `--date-order=dmy`, `True` a bare flag, and a list a repeated one."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, list | tuple):
            flags += [f"{flag}={item}" for item in value]
        elif value is not None and value is not False:
            flags.append(f"{flag}={value}")
    return flags


def to_parameters(parameters: Parameters | None) -> dict[str, tuple[str, bytes]]:
    """Each placeholder's name, with an Arrow type and the text to cast to it."""
    if parameters is None:
        return {}
    if isinstance(parameters, Mapping):
        named = {str(name): value for name, value in parameters.items()}
    elif isinstance(parameters, Sequence) and not isinstance(parameters, str | bytes):
        named = {str(number): value for number, value in enumerate(parameters, 1)}
    else:
        raise UsageError("parameters must be a list for $1, $2, ... or a dict for $name")
    encoded = {}
    for name, value in named.items():
        try:
            data_type, text = _typed(value)
            encoded[name] = (data_type, text if isinstance(text, bytes) else text.encode())
        except ValueError as cause:
            raise UsageError(f"the parameter ${name}: {cause}") from None
    return encoded


def _typed(value: object) -> tuple[str, str | bytes]:
    match value:
        case None:
            return "Null", ""
        case bool():
            return "Boolean", str(value).lower()
        case str():
            return "Utf8", value
        case bytes() | bytearray() | memoryview():
            return "Binary", bytes(value)
        case numbers.Integral() if -(1 << 63) <= int(value) < 1 << 63:
            return "Int64", str(int(value))
        case numbers.Integral():
            return _typed(decimal.Decimal(int(value)))
        case decimal.Decimal():
            whole, _, fraction = f"{value:f}".lstrip("-0").partition(".")
            if not value.is_finite() or len(whole + fraction) > 38:
                raise ValueError("a decimal must be finite, and have at most 38 digits")
            return f"Decimal128({max(1, len(whole + fraction))}, {len(fraction)})", f"{value:f}"
        case numbers.Real():
            return "Float64", repr(float(value))
        case datetime.datetime():
            zone = "None" if value.utcoffset() is None else 'Some("UTC")'
            unit = "Nanosecond" if getattr(value, "nanosecond", 0) else "Microsecond"
            return f"Timestamp({unit}, {zone})", value.isoformat()
        case datetime.date():
            return "Date32", value.isoformat()
        case datetime.time():
            return "Time64(Microsecond)", value.isoformat()
        case datetime.timedelta():
            microseconds = value.seconds * 1_000_000 + value.microseconds
            return "Interval(MonthDayNano)", f"{value.days} days {microseconds} microseconds"
    raise ValueError(f"{type(value)} has no SQL type: convert the value, or register it as a table")
