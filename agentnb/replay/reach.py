"""All that an agent's tools can reach in the user's code and data, as named parts with a digest each."""

import builtins
import functools
import importlib
import importlib.util
import inspect
import io
import marshal
import os
import pickle
import re
import sys
import threading
from collections import Counter, deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import product
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from agentnb.context.transcript import default_context
from agentnb.harness import output
from agentnb.harness.agent import Agent
from agentnb.harness.run import Run
from agentnb.models.hosted import HostedModel
from agentnb.sharing.fingerprints import SCALARS, CachedFunction, Walk
from agentnb.sharing.functions import defaults_of, names_in, source_of, strings_in
from agentnb.sharing.libraries import in_installation, is_a, is_own, library_name
from agentnb.support.digests import digest
from agentnb.support.redaction import known_keys, redact
from agentnb.tools.function import FunctionTool
from agentnb.tools.memory import Memory

ABSENT = "absent"
NAMED = "setting:set of variables that its strings name"
MOST_CHARACTERS = 1_000_000  # of the strings that are searched for names
SMALL_CONTAINER = 200  # the strings in a larger one are data, not names
CONTAINERS = (list, tuple, dict, set, frozenset, deque, SimpleNamespace)
CODE = (FunctionType, MethodType, BuiltinMethodType, CachedFunction, functools.partial, type, FunctionTool, Agent)
LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Semaphore, threading.Barrier)
# Code that uses one of these can read any variable by its name.
LOOKUPS = frozenset({"globals", "eval", "exec", "get_ipython", "__main__"})
LOOKUP_ATTRIBUTES = frozenset({"f_globals", "user_ns"})
# With one of these, a query finds the caller's variables.
QUERIES = frozenset({"query", "eval", "sql", "sqldf", "SQLContext", "duckdb"})
TABLES = frozenset({"numpy", "pandas", "polars", "pyarrow", "_duckdb"})
# What these read, Python's audit events do not show.
NATIVE_READERS = frozenset({"duckdb", "polars", "pyarrow", "psycopg", "psycopg2", "h5py", "netCDF4", "xarray", "cv2"})
ARROW_READERS = frozenset({"read_parquet", "read_feather", "read_orc"})  # pandas' own
WORKERS = frozenset({"multiprocessing", "joblib", "distributed", "ray", "ProcessPoolExecutor"})
PROBES = frozenset({"exists", "is_file", "is_dir", "isfile", "isdir", "stat", "getsize", "getmtime"})
IPYTHON_NAMES = re.compile(r"_+|__\w+|_i*\d*|_[iod]h|In|Out|exit|quit|open|get_ipython")
WORD = re.compile(r"(?:(?<!\w)(@)|\b(from|join)\s+\"?)?\b([^\W\d]\w*)", re.IGNORECASE)

Namespace = dict[str, Any]


class Reach:
    """Walks an agent's tools, and digests each part that they can reach.

    Each variable, cell of a closure and bound object is a part, so that the tools that share one agree on it.
    """

    def __init__(self, agent: Agent) -> None:
        self.digests: dict[str, str] = {}
        self.identities: dict[str, list[Hashable]] = {}  # what each part is in this process: its slot, its object
        self.strings: dict[str, bool] = {}  # each may name a variable or a file; true if it is written in code
        self.unchecked: dict[str, None] = {}
        self.looks_up_names = self.reads_natively = False
        self._namespaces: dict[str, Namespace] = {}  # by the prefix of their variables' names
        self._words: dict[tuple[str, str, str], None] = {}
        self._named: dict[str, None] = {}  # the variables that those name
        self._attributes: set[str] = set()  # every name that the code uses, its libraries' too
        self._modules: dict[str, ModuleType] = {}
        self._held: dict[int, tuple[str, object]] = {}
        self._namesakes = Counter[str]()
        self._waiting: deque[tuple[str, Any]] = deque()
        self._characters = 0
        self.add_agent(agent)
        self._walk()
        if self._has_queries:  # one that is yet to be defined would change this, and its name is stored nowhere
            self.digests[NAMED], self.identities[NAMED] = digest([*self._named]), [(NAMED, digest([*self._words]))]
        self._note_limits()

    @property
    def _has_queries(self) -> bool:
        return self.looks_up_names or not QUERIES.isdisjoint(self._attributes)

    def _note_limits(self) -> None:
        limits = {
            "the variables that its tools look up by name": self.looks_up_names,
            "what its worker processes read": not WORKERS.isdisjoint(self._attributes),
            "the files that its tools only look for": not PROBES.isdisjoint(self._attributes),
        }
        self.unchecked |= {limit: None for limit, applies in limits.items() if applies}

    def named_in(self, texts: Iterable[str]) -> list[str]:
        """Add and list the parts that these strings name, as `df.query` and DuckDB would, and all that those reach."""
        before = len(self.digests)
        parts = self._add_named({word: None for text in texts for word in WORD.findall(text)}, if_missing=True)
        self._walk()
        return [*parts, *list(self.digests)[before:]]

    def digest_of(self, part: str) -> str:
        """Return the digest of a part, which may be a variable that only a call's arguments named."""
        prefix, dot, name = part.removeprefix("variable:").rpartition(".")
        if part not in self.digests and part.startswith("variable:") and prefix + dot in self._namespaces:
            self._add_variable(self._namespaces[prefix + dot], name)
            self._walk()
        return self.digests.get(part, ABSENT)

    def add_agent(self, agent: Agent) -> list[str]:
        """Take in the code that an agent runs, and return the names of its parts."""
        self.unchecked |= dict.fromkeys(agent.outside())
        code: dict[str, Any] = {f"tool:{name}": tool for name, tool in agent.own_tools().items()}
        return [self.add_object(part, value) for part, value in (code | code_settings(agent)).items()]

    def add_object(self, part: str, value: Any, cell: object = None) -> str:
        """Make a part of a value that no variable need name, or of a closure's cell. Returns the part's name."""
        held = value if cell is None else cell
        if id(held) not in self._held:
            self._namesakes[part] += 1
            part = f"{part} ({self._namesakes[part]})" if self._namesakes[part] > 1 else part
            self._held[id(held)] = part, held
            self.digests[part], self.identities[part] = ABSENT, [id(held)]
            self._waiting.append((part, value))
        return self._held[id(held)][0]

    def add_code(self, function: FunctionType) -> None:
        """Take in the globals, the strings and the imports of a function of the user's."""
        code, namespace = function.__code__, function.__globals__
        used = names_in(code, "LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
        imported = names_in(code, "IMPORT_NAME")
        self._prefix_of(namespace)
        self._attributes |= names_in(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM") | used
        self.looks_up_names |= bool(LOOKUPS & (used | imported) or LOOKUP_ATTRIBUTES & self._attributes)
        for name in sorted(used - {"get_ipython", "__name__", "__file__"}):
            if not (hasattr(builtins, name) and is_builtin(namespace.get(name))):
                self._add_variable(namespace, name)
        texts = [text for text in strings_in(code) if text is not function.__doc__]
        self.add_strings(texts, in_code=True)
        self.add_library("pyarrow" if ARROW_READERS & self._attributes else "")
        computed = texts if {"import_module", "__import__"} & self._attributes else []
        for name in [*sorted(imported), *computed]:
            self.add_library(name)
            self._import(name, namespace.get("__package__"), sorted(names_in(code, "IMPORT_FROM")))

    def _import(self, name: str, package: str | None, members: list[str]) -> None:
        """Take in the user's modules that an import inside a function may mean. The tool would import them too."""
        modules = [name, *([f"{package}.{name}".rstrip(".")] if package else [])]
        for candidate in [*modules, *(f"{module}.{member}" for module in modules for member in members)]:
            with suppress(Exception):  # it is no module, or the tool will meet the same fault
                spec = importlib.util.find_spec(candidate.partition(".")[0])
                places = [spec.origin] if spec and spec.has_location else spec and spec.submodule_search_locations
                if places and not in_installation(str(next(iter(places)))):
                    self.add_module(importlib.import_module(candidate))

    def add_module(self, module: ModuleType) -> None:
        self._modules[module.__name__] = module

    def add_library(self, name: str) -> None:
        self._attributes.add(package := name.partition(".")[0].lstrip("_"))
        if package in NATIVE_READERS:
            self.reads_natively, self.unchecked[f"what {package} reads by itself"] = True, None

    def add_strings(self, texts: Iterable[str], in_code: bool = False) -> None:
        for text in texts:
            if text not in self.strings and (in_code or self._characters + len(text) < MOST_CHARACTERS):
                self._characters += len(text) + 100  # so that there are not too many of them either
                self.strings[text] = in_code
                self._words |= dict.fromkeys(WORD.findall(text))

    def _add_variable(self, namespace: Namespace, name: str) -> str:
        part = f"variable:{self._prefix_of(namespace)}{name}"
        if part not in self.digests:
            self.digests[part], self.identities[part] = ABSENT, [(id(namespace), name)]
            if name in namespace:
                self._waiting.append((part, namespace[name]))
        return part

    def _add_named(self, words: Iterable[tuple[str, str, str]], if_missing: bool = False) -> list[str]:
        """Add the variables that words name. A query finds a table by any word, the rest after an @; a lookup, all."""
        parts, namespaces = [], [*self._namespaces.values()] if self._has_queries else []
        for (after_at, in_sql, name), namespace in product(words, namespaces):
            if name in namespace:
                is_meant = after_at or self.looks_up_names or is_table(namespace[name])
            else:
                is_meant = if_missing and (after_at or in_sql or self.looks_up_names)
            if is_meant and not IPYTHON_NAMES.fullmatch(name):
                parts.append(self._add_variable(namespace, name))
        return parts

    def _prefix_of(self, namespace: Namespace) -> str:
        module = namespace.get("__name__", "__main__")
        prefix = "" if module == "__main__" else f"{module}."
        while self._namespaces.setdefault(prefix, namespace) is not namespace:  # a module that was imported afresh
            prefix = f"another {prefix or '__main__.'}"
        return prefix

    def _walk(self) -> None:
        """Digest what waits, and then what that names, until nothing new turns up."""
        while self._waiting:
            while self._waiting:
                part, value = self._waiting.popleft()
                self.digests[part] = PartWalk(self, part).digest(value)
                self.identities[part] += [] if type(value) in SCALARS else [id(value)]
            self._named |= dict.fromkeys(self._add_named(list(self._words)))
            reads_any = not self._attributes.isdisjoint({"getattr", "vars", "__dict__"})
            for module in list(self._modules.values()):
                for name in list(vars(module)):
                    if name in self._attributes or (reads_any and not name.startswith("__")):
                        self._add_variable(vars(module), name)


def is_table(value: Any) -> bool:
    return any(kind.__module__.partition(".")[0] in TABLES for kind in type(value).__mro__)


def annotations_of(function: FunctionType) -> dict[str, Any]:
    try:
        return inspect.get_annotations(function, eval_str=True)
    except Exception:  # they name what only a type checker sees
        return {}


class PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        raise ValueError("It is not of a built-in type.")


def plain_data(value: Any) -> bytes | None:
    """Serialise a container of built-in types only, which is much faster than walking it. None for any other."""
    with suppress(ValueError, RecursionError):
        PlainPickler(io.BytesIO()).dump(value)  # marshal would take an array for its bytes
        return marshal.dumps(value, 2)  # the last version that does not depend on which objects are shared
    return None


def is_builtin(value: Any) -> bool:
    """Whether a name that Python defines has kept its meaning. IPython has an `open` of its own."""
    return value is None or (isinstance(value, FunctionType) and not is_own(value))


class PartWalk(Walk):
    """Digests one part. What it cannot read, such as a connection, counts by its type, and is named as unchecked."""

    def __init__(self, reach: Reach, part: str) -> None:
        super().__init__()
        self._reach, self._name = reach, part.partition(":")[2]
        self._library_depth = 0

    def digest(self, value: Any) -> str:
        if type(value) is str:  # a provider's key does not count, nor whether it is set
            value = None if value in known_keys() else redact(value)
        if not (found := self.fingerprint([value])):
            self._reach.unchecked[self._name] = None
        return (found or digest(type(value).__name__))[:20]

    def _digest(self, value: Any) -> bytes:
        if type(value) in SCALARS or id(value) in self._seen:
            return super()._digest(value)
        if not self._complete:  # the library's object that holds this has been given up
            return b""
        is_library = not (isinstance(value, (*CONTAINERS, *CODE, *LOCKS)) or is_own(type(value)))
        self._library_depth += is_library
        if type(value).__module__ == "_duckdb":
            self._reach.add_library("duckdb")
        found = super()._digest(value)
        self._library_depth -= is_library
        if self._complete or self._library_depth:
            return found
        # The inside of a client changes as it is used. Only the user's functions that it wraps are kept.
        self._complete, self._reach.unchecked[self._name] = True, None
        held = vars(value).values() if isinstance(getattr(value, "__dict__", None), dict) else ()
        found = self._combine([type(value).__name__, *(f for f in held if isinstance(f, FunctionType) and is_own(f))])
        self._seen[id(value)] = value, found
        return found

    def parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind is dict and "__builtins__" in value and "__name__" in value:
            self._reach.looks_up_names = True
            return ["namespace"]
        if kind in (list, tuple, dict) and len(value) > SMALL_CONTAINER and (data := plain_data(value)):
            return "plain data", data
        if kind in (list, tuple, dict):
            items = (value.values() if kind is dict else value) if len(value) <= SMALL_CONTAINER else ()
            self._reach.add_strings(item for item in items if type(item) is str)
            return super().parts(value)
        if isinstance(value, PurePath):
            self._reach.add_strings([str(value)], in_code=True)
        if name := library_name(value):
            self._reach.add_library(name)
            return "library", name
        return self._special_parts(value) or self._user_code_parts(value) or super().parts(value)

    def _special_parts(self, value: Any) -> tuple[Any, ...] | None:
        """Take apart agentnb's objects and the process's, and those of the user's that leave things out of a copy."""
        if isinstance(value, Agent):
            return "agent", value.fingerprint() | {"address": None}, value.description, self._reach.add_agent(value)
        if isinstance(value, Memory):
            return "memory", value.space
        if isinstance(value, FunctionTool):
            return "tool", value.name, value.description, value.function
        if isinstance(value, HostedModel):
            return "model", value.name, value.settings
        if is_a(value, "ipywidgets", "Widget"):  # the rest of it is its looks, and its id in this kernel
            return "widget", type(value), getattr(value, "value", None), getattr(value, "children", None)
        if isinstance(value, CachedFunction) and is_own(inspect.unwrap(value)):
            self._reach.unchecked[f"the cache of {self._name}"] = None
        if isinstance(value, Run):
            return "run", value.id, sum(event.kind != "run_scored" for event in value.events)
        is_inert = value is os.environ or value is sys.stdout or value is sys.stderr
        is_log = is_a(value, "agentnb.api.log", "Log") or is_a(value, "agentnb.api.session", "Session")
        if is_inert or is_log or (isinstance(value, LOCKS) and not self._library_depth):
            return ("no data",)
        if is_a(value, "polars", "LazyFrame"):
            self._reach.add_library("polars")
            return "query", value.serialize()
        if is_own(type(value)) and vars(type(value)).keys() & {"__getstate__", "__reduce__", "__reduce_ex__"}:
            return "object", type(value), getattr(value, "__dict__", None), *super().parts(value)
        return None

    def _user_code_parts(self, value: Any) -> tuple[Any, ...] | None:
        """Take apart code, whose variables and bound objects become parts of their own."""
        if isinstance(value, ModuleType) and is_own(value):
            self._reach.looks_up_names |= value.__name__ == "__main__"
            self._reach.add_module(value)
            return "module", value.__name__
        if isinstance(value, FunctionType) and is_own(value):
            self._reach.add_code(value)
            defaults = [self._as_own_part(name, default) for name, default in defaults_of(value).items()]
            annotations = list(annotations_of(value).values())
            identity = source_of(value) or value.__code__
            return "function", identity, defaults, self._closure_of(value), annotations, dict(vars(value))
        if isinstance(value, CodeType):  # its source is gone
            return "code", value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, MethodType | BuiltinMethodType):
            return "method", getattr(value, "__func__", value.__name__), self._as_own_part("the object", value.__self__)
        if isinstance(value, functools.partial):
            given = [*(("an argument", item) for item in value.args), *sorted(value.keywords.items())]
            return "partial", value.func, *((name, self._as_own_part(name, item)) for name, item in given)
        return None

    def _closure_of(self, function: FunctionType) -> list[str]:
        parts = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                parts.append(self._reach.add_object(f"held:{name} in {function.__name__}", cell.cell_contents, cell))
        return parts

    def _as_own_part(self, name: str, value: Any) -> Any:
        if type(value) in SCALARS or self._library_depth:
            return [value]
        return self._reach.add_object(f"held:{name} of {self._name}", value)


def code_settings(agent: Agent) -> dict[str, Any]:
    """Pick an agent's middleware, context function and output type, where it has them, by the names of their parts."""
    settings = {
        "setting:middleware": agent.middleware,
        "setting:context": None if agent.context is default_context else agent.context,
        "setting:output": output.instructions(agent.output) if agent.output else None,
    }
    return {part: value for part, value in settings.items() if value}
