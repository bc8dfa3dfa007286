"""The settings of the interpreter and of common libraries: how each is read and written."""

import importlib
import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

# Libraries whose settings are all here, or that have none. The standard library is one of them.
KNOWN = {
    *("dateutil", "duckdb", "IPython", "joblib", "matplotlib", "mpl_toolkits", "numpy", "openpyxl", "pandas", "PIL"),
    *("polars", "pyarrow", "pypdf", "scipy", "sklearn", "tqdm", *sys.stdlib_module_names),
}


class Setting(NamedTuple):
    module: str  # it is read only once this is imported. Both functions take the module first
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]


def accessors(module: str, getter: str, setter: str, *, keywords: bool = False) -> Setting:
    def write(owner: Any, value: Any) -> None:
        getattr(owner, setter)(**value) if keywords else getattr(owner, setter)(value)

    return Setting(module, lambda owner: getattr(owner, getter)(), write)


def umask(_: Any) -> int:
    os.umask(mask := os.umask(0o022))
    return mask


def set_warning_filters(warnings: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters


def loggers(_: Any) -> tuple[int, dict[str, Any]]:
    configured = {}
    for logger in logging.root, *logging.root.manager.loggerDict.values():
        if isinstance(logger, logging.Logger):
            handlers = [handler for handler in logger.handlers if not isinstance(handler, logging.NullHandler)]
            if logger.level or handlers or logger.filters or logger.disabled or not logger.propagate:
                configured[logger.name] = logger.level, handlers, logger.filters, logger.disabled, logger.propagate
    return logging.root.manager.disable, configured


def set_loggers(_: Any, state: tuple[int, dict[str, Any]]) -> None:
    for name, values in state[1].items():
        logger = logging.getLogger(name)
        logger.level, logger.handlers, logger.filters, logger.disabled, logger.propagate = values
    logging.disable(state[0])  # which also clears the loggers' caches


def pandas_options(config: Any) -> dict[str, Any]:
    """Return the pandas options that differ from their defaults.

    Reading a deprecated one in the usual way would warn.
    """
    changed = {}
    for key, option in config._registered_options.items():
        value = config._global_config
        for part in key.split("."):
            value = value[part]
        if value is not option.defval:
            changed[key] = value
    return changed


def set_pandas_options(config: Any, options: dict[str, Any]) -> None:
    for key, value in options.items():
        config.set_option(key, value)


def rc_params(matplotlib: Any) -> dict[str, Any]:
    """Return the matplotlib settings that differ from the ones that it started with."""
    original = dict(dict.items(matplotlib.rcParamsOrig))
    return {key: value for key, value in dict.items(matplotlib.rcParams) if value is not original.get(key)}


def set_rc_params(matplotlib: Any, params: dict[str, Any]) -> None:
    if isinstance(backend := params.pop("backend", None), str):
        matplotlib.use(backend)
    matplotlib.rcParams.update(params)


def colormaps(matplotlib: Any) -> dict[str, Any]:
    registry = matplotlib.colormaps
    return {name: registry[name] for name in sorted(registry._cmaps.keys() - registry._builtin_cmaps)}


def set_colormaps(matplotlib: Any, added: dict[str, Any]) -> None:
    for name, colormap in added.items():
        matplotlib.colormaps.register(colormap, name=name, force=True)


def set_polars_config(polars: Any, saved: str) -> None:
    """Restore polars' settings. Most of them live in the environment, which is back already."""
    for setter, value in json.loads(saved)["direct"].items():
        getattr(polars.Config, setter)(value)


def shell_state(ipython: Any) -> tuple[int, str, list[str]]:
    shell = ipython.get_ipython()
    precision = shell.display_formatter.formatters["text/plain"].float_precision
    return shell.compile.flags, precision, sorted(shell.extension_manager.loaded)


def set_shell_state(ipython: Any, state: tuple[int, str, list[str]]) -> None:
    shell = ipython.get_ipython()
    shell.compile.flags, shell.display_formatter.formatters["text/plain"].float_precision, extensions = state
    for extension in extensions:
        shell.extension_manager.load_extension(extension)


# In the order in which they are restored. Imports add warning filters and draw random numbers, so those come last.
SETTINGS = {
    "IPython's settings": Setting("IPython", shell_state, set_shell_state),
    "the recursion limit": accessors("sys", "getrecursionlimit", "setrecursionlimit"),
    "the limit on digits": accessors("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    "the umask": Setting("os", umask, lambda _, mask: os.umask(mask)),
    "garbage collection": Setting("gc", lambda gc: gc.isenabled(), lambda gc, on: gc.enable() if on else gc.disable()),
    "the locale": Setting("locale", lambda m: m.setlocale(m.LC_ALL), lambda m, name: m.setlocale(m.LC_ALL, name)),
    "the first weekday": accessors("calendar", "firstweekday", "setfirstweekday"),
    "csv's field limit": accessors("csv", "field_size_limit", "field_size_limit"),
    "the sockets' timeout": accessors("socket", "getdefaulttimeout", "setdefaulttimeout"),
    "the decimal context": accessors("decimal", "getcontext", "setcontext"),
    "NumPy's print options": accessors("numpy", "get_printoptions", "set_printoptions", keywords=True),
    "NumPy's error handling": accessors("numpy", "geterr", "seterr", keywords=True),
    "pandas' options": Setting("pandas._config.config", pandas_options, set_pandas_options),
    "polars' settings": Setting("polars", lambda polars: polars.Config.save(if_set=True), set_polars_config),
    "matplotlib's rcParams": Setting("matplotlib", rc_params, set_rc_params),
    "matplotlib's colormaps": Setting("matplotlib", colormaps, set_colormaps),
    "scikit-learn's settings": accessors("sklearn", "get_config", "set_config", keywords=True),
    "SciPy's error handling": accessors("scipy.special", "geterr", "seterr", keywords=True),
    "logging's settings": Setting("logging", loggers, set_loggers),
    "the warning filters": Setting("warnings", lambda warnings: warnings.filters, set_warning_filters),
    "random": accessors("random", "getstate", "setstate"),
    "numpy.random": accessors("numpy.random", "get_state", "set_state"),
}


def apply(name: str, value: Any) -> None:
    setting = SETTINGS[name]
    setting.set(importlib.import_module(setting.module), value)
