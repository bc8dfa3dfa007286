import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from agentnb.notebook.magics import install


@pytest.fixture
def notebook(log, tmp_path):
    """What the widgets work on, without a kernel. Its session is the `session` fixture's."""
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}), ipython_dir=str(tmp_path))
    install(shell)
    magics = shell.magics_manager.registry["AgentMagics"]
    magics.log, magics.session = log, "main"
    return magics.notebook
