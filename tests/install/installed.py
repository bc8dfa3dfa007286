"""Runs in a clean environment. Its arguments are the source files that the package must hold."""

import shutil
import sys
from pathlib import Path

import agentnb as nb

package = Path(nb.__file__).parent
assert package.is_relative_to(sys.prefix), f"agentnb was imported from {package}"
assert not shutil.which("node")

files = [package / name.removeprefix("agentnb/") for name in sys.argv[1:]]
absent = [file for file in files if not file.is_file()]
assert not absent, f"not installed: {absent}"
suffixes = {file.suffix for file in files}
assert {".js", ".css", ".sql"} <= suffixes, suffixes
print(f"  all {len(files)} files are there: {' '.join(sorted(suffixes))}")

for extension in ("anywidget", "@jupyter-widgets/jupyterlab-manager"):
    assert Path(sys.prefix, "share/jupyter/labextensions", extension, "package.json").is_file(), extension
print("  JupyterLab has the widgets' extensions, already built")

secret = Path("secret.txt").resolve()
secret.write_text("dummy")
calls = [nb.ScriptedModel.call("python", code=code) for code in ("6 * 7", f"open({str(secret)!r}).read()")]
log = nb.Log("log.duckdb")
log.session().run("Try the sandbox.", nb.Agent(nb.ScriptedModel([*calls, "Done."])))
allowed, refused = log.sql("SELECT status, output, error FROM tool_calls ORDER BY position").itertuples()
assert allowed.output.strip() == "42", allowed
assert refused.status == "failed" and "secret.txt" in refused.error, refused
print("  the sandbox runs code, and cannot read a file outside")
