"""State that no variable holds: random generators, the current folder, the import path and the environment."""

import importlib
import os
import sys
from typing import Any

from .wire import Message

GENERATORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}


def capture(settings: Message) -> dict[str, Any]:
    """Only what differs from a new box, with paths in the workspace made relative to it."""

    def portable(path: str) -> str:
        inside = (path + "/").startswith(settings["workspace"] + "/")
        return os.path.relpath(path, settings["workspace"]) if inside else path

    try:
        folder = portable(os.getcwd())
    except OSError:  # it was deleted
        folder = "."
    return {
        "generators": {
            name: getattr(sys.modules[name], get)() for name, (get, _) in GENERATORS.items() if name in sys.modules
        },
        "environment": dict(sorted(os.environ.items() - settings["environment"].items())),
        "path": [portable(str(path)) for path in sys.path if path not in settings["path"]],
        "folder": folder,
    }


def restore_surroundings(state: dict[str, Any], workspace: str) -> None:
    os.environ.update(state["environment"])
    sys.path[:0] = [os.path.normpath(os.path.join(workspace, path)) for path in state["path"]]
    os.chdir(folder if os.path.isdir(folder := os.path.join(workspace, state["folder"])) else workspace)


def restore_generators(state: dict[str, Any]) -> None:
    for name, generator in state["generators"].items():
        getattr(importlib.import_module(name), GENERATORS[name][1])(generator)
