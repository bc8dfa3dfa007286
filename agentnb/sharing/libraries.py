"""Tells installed code, which the sandbox can import, from the user's own, which has to travel."""

import functools
import os
import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any


def is_a(value: object, module: str, *class_names: str) -> bool:
    """Do as `isinstance` does, without importing `module`: if nobody has imported it, it has no instances."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(issubclass(type(value), getattr(loaded, name, ())) for name in class_names)


def is_installed(module_name: str | None) -> bool:
    package_name = (module_name or "").partition(".")[0]
    if package_name == "agentnb":  # in an editable install too
        return True
    package = sys.modules.get(package_name)
    if package is None or package_name == "__main__":
        return False
    location = getattr(package, "__file__", None) or next(iter(getattr(package, "__path__", ())), None)
    if location is None:
        return package_name in sys.stdlib_module_names or package_name in sys.builtin_module_names
    return in_installation(location)


def is_own(code: FunctionType | type | ModuleType) -> bool:
    """Whether the user wrote it, in the notebook or in a module beside it."""
    if isinstance(code, FunctionType):  # `functools.wraps` overwrites `__module__`
        return not is_installed(code.__globals__.get("__name__"))
    return not is_installed(code.__name__ if isinstance(code, ModuleType) else code.__module__)


def library_name(value: Any) -> str | None:
    """Return the name under which an installed module offers `value`, if one does."""
    if isinstance(value, ModuleType):
        return None if is_own(value) else value.__name__
    if not callable(value):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and is_installed(module)):
        return None
    if isinstance(value, type):
        return public_name(module, value.__qualname__)
    return public_name(module, name) if getattr(sys.modules.get(module), name, None) is value else None


def public_name(module: str, name: str) -> str:
    """Name a value without its private submodules, which libraries rearrange from one version to the next."""
    package, *inner = module.split(".")
    return ".".join([package.lstrip("_"), *(part for part in inner if not part.startswith("_")), name])


@functools.cache
def in_installation(location: str) -> bool:
    folders = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages(), site.getusersitepackages()]
    folders.append(str(Path(sys.base_prefix, "DLLs")))  # the standard library's compiled modules, on Windows
    parent = Path(os.path.realpath(Path(location).parent))
    return any(parent.is_relative_to(os.path.realpath(folder)) for folder in folders)
