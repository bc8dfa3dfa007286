"""Markdown, code and images as HTML that runs nothing and fetches nothing."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import nh3
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from agentnb.views.text import gist, readable

LANGUAGES = {"python", "py", "bash", "sh", "json", "sql", "r", "javascript", "yaml", "toml", "diff"}
LONGEST_HIGHLIGHTED = 20_000  # lexers are slow, and some text makes them very slow
BITMAPS = ("image/png", "image/jpeg", "image/gif", "image/webp")  # never SVG, which can hold scripts
BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")

_formatter = HtmlFormatter(nowrap=True)
_cleaner = nh3.Cleaner(
    tags=nh3.ALLOWED_TAGS - {"img", "map", "area"},
    attributes={"a": {"href"}, "span": {"class"}, "ol": {"start"}, "td": {"style"}, "th": {"style"}},
    filter_style_properties={"text-align"},
    url_schemes={"http", "https", "mailto"},
    url_relative="deny",
)


@cache
def lexer_of(language: str) -> Lexer:
    return get_lexer_by_name(language, stripnl=False, ensurenl=False)


@lru_cache(maxsize=256)
def code(text: str, language: str = "") -> Markup:
    text = readable(text)
    if language not in LANGUAGES or len(text) > LONGEST_HIGHLIGHTED:
        return escape(text)
    return Markup(highlight(text, lexer_of(language), _formatter).removesuffix("\n"))


def image_as_link(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    """Render a Markdown image as a link, which fetches nothing until it is clicked."""
    image = tokens[index]
    source = str(image.attrs["src"])
    label = escape(f"[Image: {image.content or gist(source, 60)}]")
    return f'<a href="{escape(source)}">{label}</a>' if source.startswith(("http://", "https://")) else str(label)


_parser = MarkdownIt("js-default", {"highlight": lambda text, language, _: str(code(text, language))})
_parser.add_render_rule("image", image_as_link)


@lru_cache(maxsize=64)
def markdown(text: str) -> Markup:
    return Markup(_cleaner.clean(_parser.render(readable(text))))


def image_url(image: Mapping[str, str]) -> str | None:
    kind, data = image.get("media_type"), str(image.get("data"))
    return f"data:{kind};base64,{data}" if kind in BITMAPS and BASE64.fullmatch(data) else None
