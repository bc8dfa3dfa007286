"""A chart as the log keeps it, and as the model is told of it."""

import base64
import json
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

from agentnb.charts import plotly_spec, vegalite_spec
from agentnb.charts.refusals import NotAllowed
from agentnb.messages import Json
from agentnb.support.words import shortened, size

MAX_SPEC = 5 * 10**6  # characters of JSON
SKETCHING = threading.Lock()  # matplotlib's fonts and the filters of warnings are shared


class Library(NamedTuple):
    mime_type: str
    rebuild: Callable[[Json], Json]
    settings: Json  # what the front end gets besides


LIBRARIES = {
    "Plotly": Library("application/vnd.plotly.v1+json", plotly_spec.rebuild, {"config": {"showSendToCloud": False}}),
    # The latest version that JupyterLab draws, whichever Altair wrote.
    "Altair": Library("application/vnd.vegalite.v5+json", vegalite_spec.rebuild, {}),
}


class Chart(TypedDict, total=False):
    """An output that is more than text, a picture or a table. Only `kind` is always there."""

    kind: str  # a library, or whatever else it is, such as "HTML"
    title: str
    description: str
    spec: str  # JSON, if a front end may draw it. Whoever shows it rebuilds it, since a log may come from anywhere
    refusal: str  # otherwise, why not
    image: Json  # a sketch
    table: Json  # the first rows of its data


def rebuilt(kind: str, text: str) -> Json:
    """Make a spec that is safe to draw from one that may be hostile. Raises `NotAllowed`."""
    if len(text) > MAX_SPEC:
        raise NotAllowed(too_large(len(text), MAX_SPEC))
    try:
        spec = LIBRARIES[kind].rebuild(parsed(text))
        # Once more through JSON, which a front end must be able to read: no infinity, and no half of a character.
        clean: Json = json.loads(json.dumps(spec, ensure_ascii=False, allow_nan=False).encode(errors="replace"))
    except NotAllowed:
        raise
    except (ValueError, KeyError, RecursionError):
        raise NotAllowed("it is not a valid chart") from None
    return clean


def parsed(text: str) -> Json:
    spec = json.loads(text, parse_constant=lambda name: None)
    if not isinstance(spec, dict):
        raise ValueError("not an object")
    return spec


def too_large(characters: int, limit: int) -> str:
    return f"it is {size(characters)} of JSON, and the limit is {size(limit)} (aggregate or sample its data)"


def chart_of(kind: str, text: str) -> Chart:
    """Check, describe and sketch a library's JSON."""
    chart = Chart(kind=kind)
    try:
        chart["spec"] = json.dumps(rebuilt(kind, text), ensure_ascii=False, separators=(",", ":"))
    except NotAllowed as refusal:
        chart["refusal"] = str(refusal)
    # A spec can be any data at all, and what is known of it when that fails is still worth keeping.
    with SKETCHING, warnings.catch_warnings(action="ignore"), suppress(Exception):
        add_fallbacks(chart, parsed(text.encode(errors="replace").decode()))
    return chart


def add_fallbacks(chart: Chart, spec: Json) -> None:
    from agentnb.charts import plotly_outline, sketch, vegalite_outline  # these need pandas and matplotlib

    outline = (plotly_outline if chart["kind"] == "Plotly" else vegalite_outline).outline(spec)
    chart["title"] = shortened(" ".join(outline.title.split()), 200)
    chart["description"] = shortened(outline.description(), 2000)
    if table := outline.table():
        chart["table"] = table
    # JupyterLab would show a PNG in place of a Plotly figure, until the pointer touches it.
    format = "jpeg" if chart["kind"] == "Plotly" and "spec" in chart else "png"
    if picture := sketch.sketch(outline, format):
        chart["image"] = {"media_type": f"image/{format}", "data": base64.b64encode(picture).decode()}


def name_of(chart: Chart) -> str:
    noun = "chart" if chart["kind"] in LIBRARIES else "output"
    return f"{chart['kind']} {noun}" + (f" “{title}”" if (title := chart.get("title")) else "")


def shortfall(chart: Chart) -> str:
    """Say how a chart is shown instead, and why. Empty if it is interactive."""
    if "spec" in chart:
        return ""
    how = (
        "Shown only as a sketch" if "image" in chart else "Shown only as its data" if "table" in chart else "Not shown"
    )
    return f"{how}: {chart.get('refusal', 'it has no data')}."


def summary(chart: Chart) -> str:
    described = (
        f"{name_of(chart)}: {description}." if (description := chart.get("description")) else f"{name_of(chart)}."
    )
    return f"{described} {shortfall(chart)}".strip()


def with_summaries(output: str, charts: Sequence[Chart]) -> str:
    """Add what the model is told of a call's charts to its output."""
    gap = "\n" if charts and output and not output.endswith("\n") else ""
    return output + gap + "".join(f"[{summary(chart)}]\n" for chart in charts)


def figure_of(kind: str, text: str) -> Any:
    """Make the library's own object. Showing that hands it to a browser, so it is rebuilt too. Raises `NotAllowed`."""
    spec = rebuilt(kind, text)
    if kind == "Plotly":
        import plotly.graph_objects

        from agentnb.charts.plotly_outline import with_arrays

        return plotly.graph_objects.Figure(with_arrays(spec))
    import altair

    return altair.Chart.from_dict(spec)
