"""Install the project as a stranger would, and run the quick start there.

python tests/install/check.py [wheel] [git]

Each way gets a clean environment outside the checkout, with no Node on its PATH. Both install the last commit, and
the wheel is also opened in JupyterLab. It needs git, Chromium and a package index, and takes minutes, so pytest leaves
it alone.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
NODE = {"node", "nodejs", "npm", "npx", "yarn", "corepack"}


def programs_without_node(links: Path) -> Path:
    """One folder with all that is on the PATH, but for Node."""
    links.mkdir()
    for folder in map(Path, os.get_exec_path()):
        for program in folder.glob("*"):
            if program.name not in NODE and not os.path.lexists(links / program.name):
                (links / program.name).symlink_to(program.absolute())
    return links


def check(way: str, folder: Path) -> None:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ANTHROPIC_", "AGENTNB_", "JPY_", "PYTHON", "VIRTUAL_ENV"))
    }
    environment["PATH"] = f"{folder / 'env' / 'bin'}{os.pathsep}{programs_without_node(folder / 'programs')}"

    def run(*command: str | Path) -> str:
        return subprocess.run(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    venv.create(folder / "env", with_pip=True, symlinks=True)
    run("git", "clone", "--quiet", CHECKOUT, "source")
    if way == "wheel":
        run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", "./source")
        [wheel] = (folder / "dist").glob("*.whl")
        run("pip", "install", "--quiet", f"{wheel}[demo]")
    else:
        url = CHECKOUT.as_uri().replace("file://", "file://localhost")  # the pip of Python 3.11 wants a host
        run("pip", "install", "--quiet", f"agentnb[demo] @ git+{url}")

    sources = run("git", "-C", "source", "ls-files", "agentnb", "extensions").splitlines()
    shutil.copytree(folder / "source" / "notebooks", folder / "notebooks")
    shutil.copy(folder / "source" / "tests" / "browser" / "lab.py", folder)
    shutil.rmtree(folder / "source")  # so that nothing can be found there by accident

    print(run("python", HERE / "installed.py", *sources), end="")
    shown = run("python", "notebooks/execute.py", "notebooks/01-quickstart.ipynb")
    assert "5,076 g on average" in shown, shown
    assert "data:image/png" in (folder / "build" / "01-quickstart.html").read_text(encoding="utf-8")
    print("  the quick start answers, with its plot")

    if way == "wheel":
        run("pip", "install", "--quiet", "playwright")  # only now, so that it cannot supply what the wheel forgot
        print(run("python", shutil.copy(HERE / "in_jupyterlab.py", folder)), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ways", nargs="*", metavar="wheel|git")
    ways = parser.parse_args().ways or ["wheel", "git"]
    if not set(ways) <= {"wheel", "git"}:
        parser.error("the ways are wheel and git")
    for way in ways:
        print(f"From {way}:", flush=True)
        with tempfile.TemporaryDirectory(prefix="agentnb-install-") as folder:
            check(way, Path(folder))


if __name__ == "__main__":
    main()
