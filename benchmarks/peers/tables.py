"""Markdown tables, printed and on request put into the manual."""

import os
import platform
import re
import sys

from tests.helpers import ROOT

PAGE = ROOT / "docs" / "performance.md"


def figure(value):
    """Three digits are all that a timing has."""
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def publish(section, *parts):
    """With `--write`, the parts also replace what stands between the section's two markers."""
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    text = "\n\n".join([*parts, f"Measured on {machine}, at a load average of {os.getloadavg()[1]:.1f}."])
    print(text)
    if "--write" in sys.argv:
        between = re.compile(f"(?<=<!-- {section} -->\n).*(?=<!-- /{section} -->)", re.DOTALL)
        page, places = between.subn(lambda _: f"\n{text}\n\n", PAGE.read_text(encoding="utf-8"))
        assert places == 1, f"{PAGE} has no place for the table {section}."
        PAGE.write_text(page, encoding="utf-8")
