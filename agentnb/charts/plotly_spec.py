"""Rebuilds a Plotly figure from the allow-list. Plotly runs no code of a figure's, but it loads addresses and HTML."""

import re
from typing import Any

from agentnb.charts.allowed import PLOTLY, PLOTLY_OTHER_TYPES, PLOTLY_TRACES
from agentnb.charts.refusals import ADDRESSES, CSS_ADDRESS, LINKS, MAPS, NotAllowed, unlisted
from agentnb.messages import Json

ARGUMENTS = ("args", "args2")
MAP = re.compile(r"(scatter|choropleth|density)?(geo|map|mapbox)\d*|choropleth")
NUMBERED = re.compile(r"([xy]axis|coloraxis|legend|polar|scene|ternary)\d+")
INDEX = re.compile(r"\[\d+\]")
BITMAP = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]*")
LINK = re.compile(r"<a\s[^<>]*href", re.IGNORECASE)
STYLE = r"(?:[\w\s:;#.,%-]|rgba?\([\d\s.,]*\))*"
# A harmless tag, or a "<" that could open another once a template has joined its text to the next.
TAG_OR_OPENING = re.compile(
    rf"""(</?(?:b|i|s|u|em|sub|sup|br|extra|span)\s*/?>|<span style=(?:"{STYLE}"|'{STYLE}')>)|<(?![\d ])""",
    re.IGNORECASE,
)
TEX_COMMAND = re.compile(r"\\[a-zA-Z]")


def rebuild(figure: Json) -> Json:
    """Copy a figure's data, layout and frames. Raises `NotAllowed`."""
    rebuilder = Rebuilder()
    parts = {"data": figure.get("data", []), "layout": figure.get("layout", {}), "frames": figure.get("frames", [])}
    if not (isinstance(parts["layout"], dict) and are_objects(parts["data"]) and are_objects(parts["frames"])):
        raise NotAllowed("it is not a Plotly figure")
    rebuilt = {name: rebuilder.value(name, part) for name, part in parts.items() if part or name != "frames"}
    if rebuilder.has_dollar and rebuilder.has_tex_command:  # TeX has links, and can load scripts
        raise NotAllowed("it has LaTeX")
    return rebuilt


def are_objects(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


class Rebuilder:
    def __init__(self) -> None:
        self.has_dollar = self.has_tex_command = False

    def value(self, name: str, value: Any, in_template: bool = False) -> Any:
        if isinstance(value, str):
            return self._text(name, value)
        if name == "labelalias" and isinstance(value, dict):  # its keys are the chart's own labels
            return {self._text(name, label): self._text(name, str(alias)) for label, alias in value.items()}
        if isinstance(value, dict):
            return self._members(value, in_template or name == "template")
        if not isinstance(value, list):
            return value
        if name in ARGUMENTS:
            return self._arguments(value)
        return [self.value(name, item, in_template) for item in value]

    def _arguments(self, arguments: list[Any]) -> list[Any]:
        """Copy a button's arguments. If the first is a string, it is the attribute that the second is a value for."""
        name = attribute(arguments[0]) if arguments and isinstance(arguments[0], str) else "argument"
        return [self.value(name if number == 1 else "argument", item) for number, item in enumerate(arguments)]

    def _members(self, members: Json, in_template: bool) -> Json:
        """Copy an object. A template has defaults for every kind of figure, maps too, so those are dropped."""
        rebuilt = {}
        if isinstance(kind := members.get("type"), str):  # first, since it says best why a trace is refused
            self._text("type", kind)
        for path, value in members.items():
            try:
                name = path if in_template and path in PLOTLY_TRACES else attribute(path)
            except NotAllowed:
                if not in_template:
                    raise
            else:
                rebuilt[path] = self.value(name, value, in_template)
        return rebuilt

    def _text(self, name: str, text: str) -> str:
        if name == "type" and text not in PLOTLY_TRACES and text not in PLOTLY_OTHER_TYPES:
            raise NotAllowed(MAPS) if MAP.fullmatch(text) else unlisted(text)
        if (name == "source" and not BITMAP.fullmatch(text)) or ("(" in text and CSS_ADDRESS.search(text)):
            raise NotAllowed(ADDRESSES)
        if "\\" in text:
            if "color" in name:  # CSS reads escapes
                raise unlisted(text)
            self.has_tex_command = self.has_tex_command or bool(TEX_COMMAND.search(text))
        self.has_dollar = self.has_dollar or "$" in text
        if "<" not in text:
            return text
        if LINK.search(text):
            raise NotAllowed(LINKS)
        return TAG_OR_OPENING.sub(lambda found: found[1] or "&lt;", text)


def attribute(path: str) -> str:
    """Check a name, or a path such as `xaxis.range[0]`, and return its last name."""
    if path in PLOTLY:
        return path
    names = INDEX.sub("", path).split(".")
    for name in names:
        if MAP.fullmatch(name):
            raise NotAllowed(MAPS)
        if name == "images":
            raise NotAllowed(ADDRESSES)
        # A button that changed part of another's arguments could put together what neither may hold.
        if name in ARGUMENTS or not (name in PLOTLY or NUMBERED.fullmatch(name)):
            raise unlisted(path)
    return names[-1]
