"""`agentnb doctor`: checks this machine and environment, and gives the remedy for each thing that is amiss."""

import os
import platform
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import Requirement

import agentnb
from agentnb.support.extras import how_to_install
from agentnb.support.redaction import KEY_VARIABLE, redact

EXTRAS = {
    "lab": "JupyterLab",
    "models": "Gemini, Ollama, OpenRouter and Chat Completions",
    "openai": "OpenAI's models",
    "vault": "tools' credentials",
    "mcp": "MCP servers",
    "postgresql": "a log in PostgreSQL",
    "dask": "runs on a Dask cluster",
    "opentelemetry": "traces",
    "demo": "the lessons",
}
FRONT_ENDS = ("jupyterlab", "notebook", "nbclassic")
WIDGET_EXTENSIONS = {"anywidget": "anywidget", "@jupyter-widgets/jupyterlab-manager": "jupyterlab_widgets"}
REINSTALL = "In your clone of agentnb, run: pip install ."


class Finding(NamedTuple):
    status: Literal["ok", "note", "FAIL"]  # a note is about something that agentnb can work without
    text: str
    remedy: str = ""


def run() -> int:
    """Print every section's findings. Returns 1 if any is a failure."""
    print(f"agentnb {agentnb.__version__}, Python {platform.python_version()}, {sys.platform} {platform.machine()}")
    print(f"in {sys.prefix}")
    sections = {"Sandbox": sandbox, "Keys": keys, "Extension": extension, "Versions": versions, "Extras": extras}
    has_failed = False
    for title, check in sections.items():
        print(f"\n{title}", flush=True)
        for status, text, remedy in findings_of(check):
            lines = textwrap.indent(f"{text}\n{remedy}", " " * 8).strip()
            print(redact(f"  {status:<4}  {lines}"))
            has_failed |= status == "FAIL"
    return int(has_failed)


def findings_of(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    """Run a check. One that a broken installation stops is a failure, and the others still run."""
    try:
        yield from check()
    except Exception as error:
        yield Finding("FAIL", f"This could not be checked. {type(error).__name__}: {error}", REINSTALL)


def sandbox() -> Iterator[Finding]:
    """Start the default sandbox, which tests its own confinement, and run a line in it."""
    with tempfile.TemporaryDirectory() as folder, agentnb.Log(Path(folder, "log.duckdb")) as log:
        try:
            box = agentnb.LocalSandbox().provision(log._store.blobs)
        except agentnb.SandboxError as error:  # it lists each confinement's fault, and the remedies
            yield Finding("FAIL", str(error))
            return
        try:
            result = box.execute("python", "6 * 7")
        finally:
            box.close()
    yield Finding("ok", f"{box.confinement} passes its self-test: no outside file, process or network was reached")
    if box.confinement == "landlock":
        yield Finding(
            "note",
            "bubblewrap, which hides more, is missing or cannot start",
            "Install it (apt install bubblewrap), and allow it user namespaces.",
        )
    if result.output.strip() == "42":
        yield Finding("ok", "Python runs in it")
    else:
        yield Finding("FAIL", f"Python does not run in it: {result.error or result.output}", REINSTALL)


def keys() -> Iterator[Finding]:
    """Name the variables that hold a key. Whether a provider accepts one is not checked."""
    names = sorted(name for name, value in os.environ.items() if KEY_VARIABLE.fullmatch(name) and value.strip())
    if names:
        yield Finding("ok", f"set, but not tried: {', '.join(names)}")
    if not {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"}.intersection(names):
        yield Finding(
            "note",
            "ANTHROPIC_API_KEY, for the default model, is not set",
            "Set it in the shell that starts Jupyter, or choose another model with -m.",
        )


def extension() -> Iterator[Finding]:
    """Look for the front-end extensions where a Jupyter server of this environment would."""
    from agentnb.views.html import asset

    if found := [f"{name} {version}" for name in FRONT_ENDS if (version := version_of(name))]:
        yield Finding("ok", ", ".join(found))
    else:
        yield Finding(
            "note",
            "this environment has no Jupyter front end",
            f"If the server runs in another, install agentnb there too. For JupyterLab here: {how_to_install('lab')}",
        )
    if old := [name for name, major in (("jupyterlab", 4), ("notebook", 7)) if is_older(name, major)]:
        yield Finding(
            "note",
            f"the extension needs JupyterLab 4 or Notebook 7; in this {old[0]}, agentnb reads the saved notebook",
            f"Save before you run an agent cell, or run: pip install --upgrade {old[0]}",
        )
    if not (folder := lab_extension("agentnb")):
        yield Finding("note", "agentnb's extension is missing, so agentnb reads the saved notebook", REINSTALL)
    elif (folder / "static/page.js").read_text(encoding="utf-8") != asset("jupyterlab/static/page.js"):
        yield Finding("note", f"agentnb's extension in {folder} is of another version", REINSTALL)
    else:
        yield Finding("ok", f"agentnb's extension is in {folder}")
    for name, package in WIDGET_EXTENSIONS.items():
        if not lab_extension(name):
            remedy = f"Run: pip install --force-reinstall --no-deps {package}"
            yield Finding("note", f"the extension {name} is missing, so views have no buttons", remedy)


def lab_extension(name: str) -> Path | None:
    from jupyter_core.paths import jupyter_path

    folders = (Path(top, name) for top in jupyter_path("labextensions"))
    return next((folder for folder in folders if (folder / "package.json").is_file()), None)


def versions() -> Iterator[Finding]:
    """Compare what is installed with what agentnb requires."""
    required = requirements_of("")
    if met := [f"{each.name}=={version_of(each.name)}" for each in required if is_met(each)]:
        yield Finding("ok", textwrap.fill(" ".join(met), 100, break_on_hyphens=False))
    for each in required:
        if not is_met(each):
            yield Finding("FAIL", shortfall(each), f'Run: pip install "{each.name}{each.specifier}"')


def extras() -> Iterator[Finding]:
    """Say which extras are installed, and how to get each of the others."""
    for extra, purpose in EXTRAS.items():
        if unmet := [each for each in requirements_of(extra) if not is_met(each)]:
            yield Finding(
                "note", f"{extra}, for {purpose}: {shortfall(unmet[0])}. In the clone: {how_to_install(extra)}"
            )
        else:
            yield Finding("ok", f"{extra}, for {purpose}")


def requirements_of(extra: str) -> list[Requirement]:
    """Return what an extra adds, with the extras that it includes. The extra "" is agentnb itself."""
    found = []
    for each in map(Requirement, metadata.requires("agentnb") or ()):
        if each.marker.evaluate({"extra": extra}) if each.marker else not extra:
            is_ours = each.name == "agentnb"
            found += [inner for name in each.extras for inner in requirements_of(name)] if is_ours else [each]
    return found


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def is_met(requirement: Requirement) -> bool:
    version = version_of(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def is_older(package: str, major: int) -> bool:
    return version_of(package) is not None and is_met(Requirement(f"{package}<{major}"))


def shortfall(requirement: Requirement) -> str:
    if version := version_of(requirement.name):
        return f"{requirement.name} is {version}, and must be {requirement.specifier}"
    return f"{requirement.name} is not installed"
