"""State that no variable holds: the current folder, the import path, the environment, imports and settings."""

import importlib
import io
import os
import pickle
import sys
import time
from contextlib import suppress
from typing import Any

from . import libraries, paths, settings
from .pickling import Context, Pickler
from .wire import Message, reason


def capture(start: Message, context: Context, lost: dict[str, str]) -> dict[str, Any]:
    """Return the state, as it differs from that at the box's `start`.

    A setting that cannot be kept is added to `lost`.
    """
    try:
        folder = os.getcwd()
    except OSError:  # it was deleted
        folder = start["workspace"]
    changed = {name: paths.portable(value) for name, value in os.environ.items() - start["environment"].items()}
    return {
        "environment": dict(sorted((dict.fromkeys(start["environment"].keys() - os.environ.keys()) | changed).items())),
        "import_path": [start["path"].index(p) if p in start["path"] else paths.portable(str(p)) for p in sys.path],
        "folder": paths.portable(folder),
        "zone": zone(),
        "has_fixed_paths": not start["moving_folder"],
        "imported": [*libraries.imported],
        "settings": pickled_settings(context, lost),
    }


def zone() -> tuple[int, tuple[str, str]]:
    return time.timezone, time.tzname


def pickled_settings(context: Context, lost: dict[str, str]) -> dict[str, bytes]:
    pickles = {}
    for name, setting in settings.SETTINGS.items():
        if module := sys.modules.get(setting.module):
            libraries.watch(setting.module)
            try:
                Pickler(stream := io.BytesIO(), context).dump(setting.get(module))
                pickles[name] = stream.getvalue()
            except Exception as error:
                lost[name] = reason(error)
    return pickles


def upgraded(state: dict[str, Any], start: Message) -> dict[str, Any]:
    """Return the state of a format 1 snapshot, in the form that `capture` gives."""
    added = [os.path.normpath(os.path.join(start["workspace"], path)) for path in state["path"]]
    return state | {
        "import_path": [*added, *range(len(start["path"]))],
        "zone": zone(),
        "imported": [],
        "settings": {name: pickle.dumps(generator) for name, generator in state["generators"].items()},
    }


def restore_surroundings(state: dict[str, Any], start: Message) -> dict[str, str]:
    """Bring back what loading the variables depends on. Returns what failed, and why."""
    for name, value in state["environment"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = paths.local(value)
    known = dict(enumerate(start["path"]))  # another machine may have fewer
    sys.path[:] = [known.get(p) or paths.local(p) for p in state["import_path"] if p in known or isinstance(p, str)]
    with suppress(OSError):
        os.chdir(os.path.join(start["workspace"], paths.local(state["folder"])))
    if zone() != state["zone"]:
        time.tzset()
    importlib.invalidate_caches()
    failed = {} if zone() == state["zone"] else {"the time zone": f"it was {state['zone'][1][0]}"}
    if state.get("has_fixed_paths") and start["moving_folder"]:
        failed["the old absolute paths of the workspace and $TMPDIR"] = "this confinement has both elsewhere"
    for name in state["imported"]:
        try:
            importlib.import_module(name)
            libraries.note_import(name)
        except Exception as error:
            failed[f"the module {name}"] = reason(error)
    return failed


def restore_settings(state: dict[str, Any]) -> dict[str, str]:
    failed = {}
    for name, pickled in state["settings"].items():
        try:
            settings.apply(name, pickle.loads(pickled))
        except Exception as error:
            failed[name] = reason(error)
    return failed
