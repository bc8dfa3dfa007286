"""How far a job has got."""

from html import escape

from agentnb.views.formatting import duration
from agentnb.views.html import Bundle
from agentnb.views.text import gist, readable


def progress_view(
    title: str, done: int, total: int, tally: str, seconds: float, seconds_left: float | None, is_over: bool
) -> Bundle:
    """Draw a bar. It is sent often and must show at once, so it has inline styles and no template."""
    facts = [
        f"{done:,} of {total:,} runs",
        "stopped" if is_over and done < total else "",
        tally,
        duration(1000 * seconds) if seconds >= 1 else "",
        f"about {duration(1000 * seconds_left)} left" if seconds_left and seconds_left >= 5 else "",
    ]
    name, told = readable(gist(title, 60)), " · ".join(filter(None, facts))
    filled = (
        f'<div style="height:8px;border-radius:4px;background-color:#3b82f6;width:{done / (total or 1):.1%}"></div>'
    )
    track = "display:inline-block;width:200px;height:8px;margin:0 8px;border-radius:4px"
    bar = f'<div role="progressbar" style="{track};background-color:rgba(133,133,133,0.25)">{filled}</div>'
    html = f'<div class="mathjax_ignore tex2jax_ignore"><b>{escape(name)}</b> {bar} <span>{escape(told)}</span></div>'
    return {"text/plain": f"{name}: {told}", "text/html": html}
