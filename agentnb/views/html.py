"""The templates, and the mime bundle that a notebook saves."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentnb.charts.chart import name_of, shortfall
from agentnb.support.words import plural
from agentnb.views import formatting
from agentnb.views.text import exact, gist, readable

if TYPE_CHECKING:
    from jinja2 import Environment

Bundle = dict[str, str]
TAG_OR_DOLLAR = re.compile(r"(<[^>]*>)|\$")


@cache
def asset(name: str) -> str:
    """Read a file of the front end, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "extensions" if (package / "extensions").is_dir() else package.parent / "extensions"
    return (folder / name).read_text(encoding="utf-8")


@cache
def stylesheet(name: str = "view.css") -> str:
    """Read a stylesheet without its comments and line breaks, since every saved output holds a copy."""
    text = asset(name) + (asset("exhibits.css") if name == "view.css" else "")
    return re.sub(r"/\*.*?\*/|\n\s*", "", text, flags=re.DOTALL)


@cache
def templates() -> "Environment":
    import jinja2

    from agentnb.views import markup

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    figures = (formatting.dollars, formatting.duration, plural, formatting.tokens, formatting.quoted)
    for function in (*figures, markup.markdown, markup.code, markup.image_url, gist, exact):
        environment.filters[function.__name__] = function
    environment.filters |= {"chart_name": name_of, "shortfall": shortfall}
    return environment


def render(template: str, **values: Any) -> str:
    page = templates().get_template(f"{template}.html")
    context = page.new_context(values)
    html = "".join(page.root_render_func(context))
    context.vars.clear()  # its macros refer back to it, and that cycle would keep all the values in memory
    return readable(html)


def bundle(plain: str, html: str, classes: str = "") -> Bundle:
    # MathJax looks for pairs of dollars within one element, and a sanitiser may drop the class that turns it off.
    """Make a view's mime bundle: its plain text, and its HTML with the stylesheet."""
    html = TAG_OR_DOLLAR.sub(lambda found: found[1] or "<span>$</span>", html) if "$" in html else html
    frame = f'<style>{stylesheet()}</style><div class="anb mathjax_ignore tex2jax_ignore {classes}">{html}</div>'
    return {"text/plain": readable(plain), "text/html": frame}
