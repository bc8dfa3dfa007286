"""How `@variable` and `@path` become a summary for the model, a fingerprint for replay and a manifest for the sandbox.

These are the ways in. Each loads its machinery when it is first called, which a run that shares nothing never does.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from agentnb.errors import UsageError, require
from agentnb.sharing.mentions import Mentioned, resolve
from agentnb.sharing.offer import Offer

__all__ = [
    "Mentioned",
    "Offer",
    "file_fingerprint",
    "offer_path",
    "offer_variable",
    "offer_variables",
    "offers_of",
    "resolve",
    "why_not_shared",
]
PathLike = str | os.PathLike[str]


def file_fingerprint(path: Path) -> str | None:
    """Fingerprint a regular file's content as sharing does, dropping no lock on it. None if that cannot be done.

    For a DuckDB or SQLite file it covers the schema and all committed rows, wherever they lie.
    """
    from agentnb.sharing import files

    return files.fingerprint(path)


def offer_variable(name: str, value: object, other_names: Collection[str] = ()) -> Offer:
    """Offer one variable. `other_names` are the only other variables that code in `value` may use."""
    from agentnb.sharing import variables

    return variables.offers({name: value}, other_names)[0]


def offer_variables(values: Mapping[str, object]) -> list[Offer]:
    """Offer all the variables of one prompt. Each may use the others, and keeps the labels that they use."""
    from agentnb.sharing import variables

    return variables.offers(values, ())


def why_not_shared(name: str, value: object, other_names: Collection[str] = ()) -> str | None:
    """Try to copy a variable, storing nothing, and give the reason if it is refused."""
    try:
        offer_variable(name, value, other_names).pack(_Nowhere())
    except UsageError as error:
        return str(error)
    return None


class _Nowhere:
    def put(self, data: bytes | memoryview) -> str:
        return ""

    def get(self, digest: str) -> bytes:
        raise NotImplementedError


def offer_path(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Offer:
    """Offer a copy of `path`, at the same place in the workspace as it has in `folder`."""
    from agentnb.sharing import paths

    return paths.offer(path, folder)


def offers_of(
    variables: Mapping[str, object] | None, files: PathLike | Sequence[PathLike] | None, folder: Path
) -> list[Offer]:
    """Offer what `variables=` and `files=` name."""
    require(variables, Mapping | None, 'variables= takes a dict of names and values, such as {"df": df}')
    offers = offer_variables(variables) if variables else []
    paths = [files] if isinstance(files, str | os.PathLike) else () if files is None else files
    return offers + [offer_path(path, folder) for path in paths]
