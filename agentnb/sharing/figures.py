"""Reads a Matplotlib figure."""

import io
from typing import Any

from agentnb.sharing.libraries import is_a

# A model accepts 2,000 pixels a side in a request with many images, and sees little more than this.
LONGEST_SIDE = 1568


def figure_of(value: Any) -> Any:
    """Return the figure that `value` is, or is a part of: `df.plot()` returns axes."""
    if is_a(value, "seaborn.axisgrid", "_BaseGrid"):
        value = value.figure
    elif is_a(value, "matplotlib.container", "Container"):  # such as the bars of a chart
        value = next(iter(value.get_children()), None)
    if not is_a(value, "matplotlib.artist", "Artist") or value.figure is None:
        return None
    return value.figure.figure  # the first may be a subfigure


def render(figure: Any, **options: str) -> bytes:
    """Draw the figure as it stands.

    A layout engine would move things a little at each drawing, and so change its pixels.
    """
    image = io.BytesIO()
    engine = figure.get_layout_engine()
    figure.set_layout_engine("none")
    try:
        figure.savefig(image, dpi=min(100, LONGEST_SIDE / max(figure.get_size_inches())), **options)
    finally:
        if engine is not None:
            figure.set_layout_engine(engine)
    return image.getvalue()


def figure_content(figure: Any) -> tuple[Any, ...]:
    """Return the figure's pixels, and its data, in which a change may be too small to see."""
    plotted = []
    for axes in figure.axes:
        plotted += [line.get_xydata() for line in axes.lines]
        plotted += [image.get_array() for image in axes.images]
        plotted += [patch.get_patch_transform().transform(patch.get_path().vertices) for patch in axes.patches]
        for group in axes.collections:
            plotted += [group.get_offsets(), group.get_array(), *(path.vertices for path in group.get_paths())]
    return render(figure, format="rgba"), plotted
