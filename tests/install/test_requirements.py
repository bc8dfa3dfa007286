"""What pyproject.toml declares, against what the code imports and what an analyst has."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from agentnb.cli import doctor

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: lines for name, lines in PROJECT["optional-dependencies"].items() if name != "dev"}
# Whoever holds such a value has the library.
ONLY_FOR_A_VALUE_OF_ITS_OWN = {"altair", "plotly", "polars", "shapely", "sqlalchemy"}


def imported_modules():
    for path in (CHECKOUT / "agentnb").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_all_that_is_imported_is_declared():
    lines = [*PROJECT["dependencies"], *(line for lines in EXTRAS.values() for line in lines)]
    declared, providers = {canonicalize_name(Requirement(line).name) for line in lines}, packages_distributions()
    modules = set(imported_modules()) - sys.stdlib_module_names - {"agentnb", *ONLY_FOR_A_VALUE_OF_ITS_OWN}
    assert {"pandas", "PIL"} <= modules
    assert not {name for name in modules if declared.isdisjoint(map(canonicalize_name, providers.get(name, ())))}


def test_an_analyst_s_libraries_are_accepted_and_no_server_is_required():
    required = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}
    has = {
        "pandas": "2.2.2",
        "numpy": "2.0",
        "pyarrow": "18.0",
        "matplotlib": "3.9",
        "ipykernel": "6.29",
        "ipython": "8.18",
    }
    assert [name for name, version in has.items() if version not in required[name]] == []
    assert "jupyterlab" not in required


def test_the_doctor_knows_every_extra():
    assert doctor.EXTRAS.keys() == EXTRAS.keys()
