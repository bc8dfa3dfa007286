"""Rebuilds a Vega-Lite spec from the allow-list.

Vega-Lite compiles to expressions, and pastes some of a spec's strings into them unescaped. So a string may hold only
what its place needs: none can close a quote, and only those that stand inside quotes can hold a bracket.
"""

import re
from collections.abc import Iterator
from typing import Any

from agentnb.charts.allowed import VEGA_LITE, names
from agentnb.charts.refusals import ADDRESSES, CSS_ADDRESS, EXPRESSIONS, LINKS, MAPS, NotAllowed, unlisted
from agentnb.messages import Json

Path = tuple[str, ...]

DROPPED = names("$schema usermeta")  # the second holds options for the front end's loader
REASONS = {
    **dict.fromkeys(names("calculate expr labelExpr signal"), EXPRESSIONS),
    **dict.fromkeys(names("geoshape graticule latitude longitude projection sphere"), MAPS),
    "href": LINKS,
    "url": ADDRESSES,
}
PREDICATES = names("and filter not or test")
FIELDS = names(
    "argmax argmin as column density field fields flatten fold groupby impute key layer loess lookup on pivot quantile"
    " regression repeat row stack"
)
FORMATS = names("format normalizedNumberFormat numberFormat timeFormat")
LABELS = names("countTitle description font labelFont subtitle subtitleFont text title titleFont tooltip")
VALUES = names("datum default domain equal gt gte labels lt lte oneOf options sort unionWith values")
EVENTS = names("clear legend on translate zoom")
BARE_UNITS = names("year quarter month week day dayofyear date hours minutes seconds milliseconds")
INPUT = names("input labels legend max min name options step")

WORDS = re.compile(r"[\w\s#%.,:+-]*|(rgb|hsl)a?\([\d\s.,%]*\)")
FIELD = re.compile(r"""(?:[^"'\\]|\\[.:\[\]])*""")
FORMAT = re.compile(r"""[^"'\\]*""")
VALUE = re.compile(r'[^"\\]*')
EVENT = re.compile(r"((dbl)?click|(mouse|pointer|touch)[a-z]+|wheel!?|[, ])+")
TOGGLE = re.compile(r"true|false|event\.(alt|ctrl|meta|shift)Key")
CHOICES = {
    "formatType": re.compile("number|time|utc"),
    "input": re.compile("checkbox|radio|range|select"),
    "toggle": TOGGLE,
}
LOOKALIKES = str.maketrans({'"': "”", "\\": "∖"})


def rebuild(spec: Json) -> Json:
    """Copy a spec. Raises `NotAllowed`."""
    rebuilder = Rebuilder()
    rebuilt: Json = rebuilder.value((), spec)
    rebuilder.check_data()
    return rebuilt


class Rebuilder:
    def __init__(self) -> None:
        self._tables: list[list[Any]] = []
        self._used: set[str] = set()  # the names in the spec
        self._has_unscaled_data = False
        self._has_bare_unit = False
        self._unsafe_bare: str | None = None  # a value that must stay inside its quotes

    def value(self, path: Path, value: Any) -> Any:
        if isinstance(value, str):
            self._note(path[-1], value)
            return text(path, value)
        if isinstance(value, list):
            return [self.value(path, item) for item in value]
        if isinstance(value, dict):
            return {name: self._member(path, name, item) for name, item in value.items() if name not in DROPPED}
        return value

    def _note(self, name: str, value: str) -> None:
        """Refuse a value that could call a function if it is compared with a time's part: that drops its quotes."""
        if name in ("timeUnit", "unit") and value.removeprefix("utc") in BARE_UNITS:
            self._has_bare_unit = True
        elif (name in VALUES or name == "value") and "(" in value and not WORDS.fullmatch(value):
            self._unsafe_bare = value
        if self._has_bare_unit and self._unsafe_bare:
            raise unlisted(self._unsafe_bare)

    def check_data(self) -> None:
        """Check the data where the spec lets it act: a tooltip loads an `image`, and a colour may be an address."""
        if "tooltip" in self._used:
            rows = [row for table in self._tables for row in table if isinstance(row, dict)]
            shows_all = "content" in self._used
            if any(isinstance(cell, dict) and "image" in cell for row in rows for cell in row.values()) or (
                shows_all and "image" in strings_in(self._tables)
            ):
                raise NotAllowed(ADDRESSES)
        if self._has_unscaled_data and any("\\" in s or CSS_ADDRESS.search(s) for s in strings_in(self._tables)):
            raise NotAllowed(ADDRESSES)

    def _member(self, path: Path, name: str, value: Any) -> Any:
        self._used.add(name)
        if "params" in path and "value" in path:  # a selection's first value, by field
            return self.value((*path, "equal"), value) if FIELD.fullmatch(name) and name not in REASONS else fail(name)
        if name not in (INPUT if "bind" in path else VEGA_LITE):
            fail(name)
        if name == "datasets" and isinstance(value, dict):
            return {text(("name",), label): self._table(rows) for label, rows in value.items()}
        if name == "data" and isinstance(value, dict):
            return {part: self._data_part(part, item) for part, item in value.items()}
        if (name == "scale" and not value) or (name == "field" and path[-1:] == ("range",)) or value == "identity":
            self._has_unscaled_data = True
        return self.value((*path, name), value)

    def _data_part(self, name: str, value: Any) -> Any:
        if name == "values":
            return self._table(value)
        return text((name,), value) if name == "name" and isinstance(value, str) else fail(name)

    def _table(self, rows: Any) -> list[Any]:
        if not isinstance(rows, list):
            raise NotAllowed("its data is not a list of rows")
        self._tables.append(rows)
        return rows


def fail(name: str) -> Any:
    raise NotAllowed(REASONS[name]) if name in REASONS else unlisted(name)


def text(path: Path, value: str) -> str:
    name = path[-1]
    if name in PREDICATES:
        raise NotAllowed(EXPRESSIONS)
    if value == "image":  # the mark, or what a tooltip takes for an address
        raise NotAllowed("it has an image mark or a field called 'image', which is loaded as a URL")
    if value == "geoshape":
        raise NotAllowed(MAPS)
    if CSS_ADDRESS.search(value):
        raise NotAllowed(ADDRESSES)
    is_label = name in LABELS or (name == "name" and "bind" in path) or (name == "value" and LABELS.intersection(path))
    if is_label:
        return value.translate(LOOKALIKES)
    if name in EVENTS and ("select" in path or "selection" in path or "bind" in path):
        if not EVENT.fullmatch(value):
            raise NotAllowed(EXPRESSIONS)
    elif not pattern_at(path).fullmatch(value):
        raise unlisted(value)
    return value


def pattern_at(path: Path) -> re.Pattern[str]:
    name = path[-1]
    if name in FIELDS or (name == "value" and "transform" in path):
        return FIELD
    if name in VALUES or (name == "value" and "params" in path):
        return VALUE
    return FORMAT if name in FORMATS else CHOICES.get(name, WORDS)


def strings_in(value: Any) -> Iterator[str]:
    """Yield every string in some data, the keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings_in(item)
