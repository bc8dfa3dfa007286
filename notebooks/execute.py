"""Run notebooks from top to bottom.

python notebooks/execute.py NOTEBOOK...   print what they show, and write HTML copies into build/
python notebooks/execute.py --store       refresh the outputs stored in every lesson, from a clean log and with no key
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

HERE = Path(__file__).resolve().parent
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(path: Path) -> nbformat.NotebookNode:
    """The notebook with fresh outputs. Its file does not change."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as sockets:
        manager = AsyncKernelManager(transport="ipc", ip=f"{sockets}/kernel")
        # This environment's Python, whichever kernels the user has registered.
        manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        client = NotebookClient(notebook, manager, record_timing=False, store_widget_state=False, coalesce_streams=True)
        client.execute(cwd=str(path.parent), cleanup_kc=True)
    for output in outputs_of(notebook):
        output.get("data", {}).pop(WIDGET, None)  # a widget needs its kernel; the HTML beside it does not
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    return notebook


def outputs_of(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def text_of(notebook: nbformat.NotebookNode) -> str:
    texts = (output.get("text") or output.get("data", {}).get("text/plain") for output in outputs_of(notebook))
    return "\n\n".join(text.rstrip() for text in texts if text)


def show(path: Path, folder: Path) -> None:
    from nbconvert import HTMLExporter

    notebook = execute(path)
    print(text_of(notebook))
    page, _ = HTMLExporter().from_notebook_node(notebook, {"metadata": {"name": path.stem}})
    folder.mkdir(parents=True, exist_ok=True)
    copy = folder / f"{path.stem}.html"
    copy.write_text(page, encoding="utf-8")
    print(f"\nWrote {copy}")


def store(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(HERE / "lesson.py", folder)
        nbformat.write(execute(Path(shutil.copy(path, folder))), path)
    print(f"Stored the outputs of {path.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, every lesson")
    parser.add_argument("--store", action="store_true", help="write the outputs into the notebooks")
    parser.add_argument("--into", type=Path, default=Path("build"), help="the folder for the HTML copies")
    arguments = parser.parse_args()
    if arguments.store:
        for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "AGENTNB_", "JPY_"))]:
            del os.environ[name]
    for path in arguments.notebooks or sorted(HERE.glob("*.ipynb")):
        if not path.is_file():
            parser.error(f"there is no notebook {path}")
        try:
            store(path) if arguments.store else show(path, arguments.into)
        except CellExecutionError as error:
            sys.exit(f"{path.name} failed. {error}")


if __name__ == "__main__":
    main()
