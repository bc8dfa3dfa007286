"""The labels of categorical columns and index levels. A filtered table still holds those of the rows that it lost."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from agentnb.sharing.libraries import is_a

LISTS = ("ListArray", "LargeListArray", "FixedSizeListArray", "ListViewArray", "LargeListViewArray")


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels that a column or a level can take."""

    values: Any  # a pandas Index
    used: Any  # a NumPy mask of those
    is_ordered: bool = False  # then they are a type, and go whole

    @classmethod
    def of(cls, values: Any, codes: Any, is_ordered: bool = False) -> "Labels":
        """Make the labels of one column. `codes` are positions among `values`, or -1 for a missing value."""
        import numpy as np

        used = np.zeros(len(values) + 1, bool)
        used[codes] = True
        return cls(values, used[:-1], is_ordered)

    @classmethod
    def of_dictionary(cls, array: Any) -> "Labels":
        import pandas as pd

        codes = array.indices.drop_null().to_numpy()
        return cls.of(pd.Index(array.dictionary.to_pandas()), codes, array.type.ordered)

    @functools.cached_property
    def hashes(self) -> Any:
        import pandas as pd

        return pd.util.hash_pandas_object(self.values, categorize=False).to_numpy().view("i8")


class LabelsInUse:
    """Tells which labels go. Columns that have the same ones keep the same ones, or they could not be compared."""

    def __init__(self, shared: Iterable[Labels]) -> None:
        self._by_length: dict[int, list[Labels]] = {}
        for labels in shared:
            self._by_length.setdefault(len(labels.values), []).append(labels)
        self._used: dict[tuple[int, int], Any] = {}

    def kept(self, labels: Labels) -> Any:
        """Return a mask of the labels that go."""
        import numpy as np
        import pandas as pd  # whose set operations take a fraction of the time of NumPy's

        if labels.is_ordered or labels.used.all():
            return np.ones_like(labels.used)
        for other in self._by_length.pop(len(labels.values), ()):  # hashed only now, as most tables never need it
            used = other.hashes[other.used]
            self._used[_identity(other)] = pd.unique(np.append(self._used.get(_identity(other), used[:0]), used))
        return labels.used | pd.Index(labels.hashes).isin(self._used.get(_identity(labels), []))

    def count_left_behind(self, parts: list[Labels]) -> int:
        """Count the labels that none of the parts of one column takes along."""
        import numpy as np
        import pandas as pd

        masks = [(labels, self.kept(labels)) for labels in parts]
        if all(kept.all() for _, kept in masks):
            return 0
        left = pd.unique(np.concatenate([labels.hashes[~kept] for labels, kept in masks]))
        return int(np.sum(~pd.Index(left).isin(np.concatenate([labels.hashes[kept] for labels, kept in masks]))))


def _identity(labels: Labels) -> tuple[int, int]:
    return len(labels.values), int(labels.hashes.sum())  # in any order


def _has_labels(dtype: Any) -> bool:
    """Whether a pandas column of this type may have labels."""
    return is_a(dtype, "pandas", "CategoricalDtype", "ArrowDtype")


def labelled_parts(table: Any) -> Iterator[tuple[str, Any]]:
    """Yield the parts of a table that may have labels, each with its name for the user."""
    if is_a(table, "pandas", "DataFrame"):
        for position, (name, dtype) in enumerate(table.dtypes.items()):
            if _has_labels(dtype):
                yield repr(name), table.iloc[:, position].array
        yield from (("the index", table.index), ("the columns", table.columns))
    elif is_a(table, "pandas", "Series"):
        yield from (("the values" if table.name is None else repr(table.name), table.array), ("the index", table.index))
    elif is_a(table, "pyarrow", "Table", "RecordBatch"):
        yield from zip(map(repr, table.column_names), table.columns, strict=True)
    elif is_a(table, "polars", "DataFrame"):
        yield from ((repr(column.name), column) for column in table.iter_columns())


def labels_in(place: str, part: Any) -> Iterator[tuple[str, Labels]]:
    """Yield the labels of a column or an index, with the name of the column or level."""
    if is_a(part, "pandas", "MultiIndex"):
        for number, (level, codes) in enumerate(zip(part.levels, part.codes, strict=True)):
            name = f"level {number} of {place}" if level.name is None else repr(level.name)
            labels = Labels.of(level, codes)
            yield from labels_in(name, level.array[labels.used]) if level.dtype == "category" else [(name, labels)]
    elif is_a(part, "pandas", "Index"):
        if _has_labels(part.dtype):
            yield from labels_in(place if part.name is None else repr(part.name), part.array)
    elif is_a(part, "pandas", "Categorical"):
        yield place, Labels.of(part.categories, part.codes, part.ordered)
    elif is_a(part, "pandas.arrays", "ArrowExtensionArray"):
        yield from labels_in(place, part.__arrow_array__())
    elif is_a(part, "pyarrow", "ChunkedArray"):
        for chunk in part.chunks:
            yield from labels_in(place, chunk)
    elif is_a(part, "pyarrow", "DictionaryArray"):
        yield place, Labels.of_dictionary(part)
    elif is_a(part, "pyarrow", "StructArray"):
        for field in part.flatten():
            yield from labels_in(place, field)
    elif is_a(part, "pyarrow", "Array") and type(part).__name__ in LISTS:
        yield from labels_in(place, part.flatten())
    elif is_a(part, "polars", "Series") and is_a(part.dtype, "polars", "Enum"):  # its categoricals hold only their rows
        import pandas as pd

        yield place, Labels.of(pd.Index(part.dtype.categories), part.to_physical().drop_nulls().to_numpy(), True)
