"""Rebuilds a pandas Styler from its data and its text."""

from functools import partial
from html import escape
from typing import Any


def styler_of(data: Any, texts: list[list[str]], caption: str | None, shows_index: bool) -> Any:
    """Make a Styler that shows these texts. A Styler writes HTML as it is given, so every word is escaped."""
    if len(texts) != len(data) or any(len(cells) != len(data.columns) for cells in texts):
        raise ValueError("the texts do not fit the data")
    styler = data.style.format_index(as_text, axis=0).format_index(as_text, axis=1)
    for axis in (0, 1):
        names = data.axes[axis].names
        if hasattr(styler, "format_index_names"):
            styler.format_index_names(as_text, axis=axis)
        elif any(name is not None and as_text(name) != str(name) for name in names):  # before pandas 3
            raise ValueError("the name of its index is HTML")
    for row, cells in enumerate(texts):
        for column, text in enumerate(cells):
            styler._display_funcs[row, column] = partial(instead, as_text(text))
    if caption:
        styler.set_caption(as_text(caption))
    return styler if shows_index else styler.hide()


def as_text(value: object) -> str:
    return escape(str(value))


def instead(text: str, value: object) -> str:
    return text
