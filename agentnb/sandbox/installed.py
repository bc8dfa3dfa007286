"""The data libraries that a local sandbox can import, so that the model need not find out by failing."""

import functools
import os
import re
import site
from contextlib import suppress

LIBRARIES = """
    pandas numpy scipy pyarrow polars duckdb sqlalchemy xarray dask numba geopandas shapely networkx sympy
    matplotlib seaborn plotly altair plotnine pillow
    statsmodels scikit-learn xgboost lightgbm catboost prophet lifelines pymc torch tensorflow jax
    openpyxl xlrd xlsxwriter pyreadstat h5py pypdf python-docx beautifulsoup4 lxml nltk spacy tabulate
"""
RECORD = re.compile(r"(?P<name>.+?)-(?P<version>\d+(\.\d+)?).*\.(dist|egg)-info")


def data_libraries() -> str:
    """List those that are installed, with their versions: "pandas 3.1, numpy 2.4"."""
    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    changed = {}
    for folder in folders:
        with suppress(OSError):
            changed[folder] = os.stat(folder).st_mtime_ns
    return listed_in(tuple(changed.items()))


@functools.lru_cache(maxsize=1)
def listed_in(folders: tuple[tuple[str, int], ...]) -> str:
    """Read the folders' listings, which is a hundred times quicker than `importlib.metadata`."""
    records = filter(None, (RECORD.fullmatch(name) for folder, _ in folders for name in sorted(os.listdir(folder))))
    versions = {record["name"].lower().replace("_", "-"): record["version"] for record in records}
    return ", ".join(f"{name} {versions[name]}" for name in LIBRARIES.split() if name in versions)
