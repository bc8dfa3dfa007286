"""`_`, the last result that was shown. It is kept only where that is cheap, since code seldom uses it."""

from typing import Any, NoReturn

from .chunks import SMALL
from .displays import is_a
from .pickling import Context, Pickled


class NotKept:
    """Takes the place of a last result, so that using it fails with the cause."""

    def _fail(self, *_: Any) -> NoReturn:
        raise NameError("The sandbox was restored, but without `_`: only a small, plain last result is kept.")

    __repr__ = __bool__ = __len__ = __iter__ = __getitem__ = __call__ = __eq__ = __add__ = __mul__ = _fail

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._fail()


class LastResult:
    def __init__(self) -> None:
        self._refused: Any = None

    def to_keep(self, result: Any, variables: dict[str, Any], context: Context) -> Any:
        """Return `result`, or what takes its place if it is not to be kept."""
        self._refused = result if result is self._refused else None
        if any(result is value for value in variables.values()):
            return result
        if self._refused is None and is_plain(result):
            try:
                Pickled(result, context, SMALL)
                return result
            except Exception:
                self._refused = result
        return NotKept()


def is_plain(value: Any) -> bool:
    """Whether it is sure to load. If it did not, it would take the variables along with which it shares objects."""
    return (
        type(value).__module__ in ("builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "__main__")
        or is_a(value, "numpy", "ndarray", "generic", "dtype")
        or is_a(value, "pandas", "DataFrame", "Series", "Index", "Timestamp", "Timedelta")
        or is_a(value, "polars", "DataFrame", "Series")
        or is_a(value, "pyarrow", "Table", "Array", "ChunkedArray")
    )
