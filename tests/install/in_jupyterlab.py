"""Runs in a clean environment, beside a copy of tests/browser/lab.py: a widget must paint and answer a click."""

import shutil
import sys
from pathlib import Path

from lab import jupyterlab
from playwright.sync_api import expect

SET_UP = """%load_ext agentnb
import agentnb as nb, shutil
model = nb.ScriptedModel([nb.ScriptedModel.call("python", code="6 * 7"), "That is **it**."])
print(nb.__file__, "| Node:", shutil.which("node"))"""

assert not shutil.which("node")
(folder := Path("lab-folder").resolve()).mkdir()
with jupyterlab(folder) as lab:
    lab.start()
    said = lab.run(SET_UP)
    expect(said).to_contain_text(sys.prefix)
    expect(said).to_contain_text("Node: None")
    expect(lab.run("%%agent -m model\nMultiply.").locator(".answer strong")).to_have_text("it")
    expect(lab.run("%%agent -m model\nAgain.").locator(".place")).to_have_text("Continues from “Multiply.”")
    timeline = lab.widget("%agent timeline")
    expect(timeline.locator(".card")).to_have_css("border-top-style", "solid")
    timeline.locator("tr[data-value='3']").click()
    expect(timeline.locator(".detail pre").last).to_have_text("42")
    assert lab.foreign_requests == []
print("  in JupyterLab, the extension sends the page, and the timeline paints and answers a click")
