"""What `%config AgentMagics` sets, and what the kernel tells of its notebook."""

import traitlets
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics

from agentnb.notebook.executions import Executions
from agentnb.notebook.location import Location


class Settings(Magics):
    model = traitlets.Any("claude-sonnet-5-6", help="A name, a model object, or a list to fail over along.").tag(
        config=True
    )
    system = traitlets.Unicode(None, allow_none=True, help="The system prompt, instead of ours.").tag(config=True)
    instructions = traitlets.Unicode(None, allow_none=True, help="Added to the system prompt.").tag(config=True)
    tools = traitlets.Any((), help="Tools for every cell, or their names in the notebook.").tag(config=True)
    sandbox = traitlets.Any(True, help='True, False, "unconfined", or a sandbox object.').tag(config=True)
    max_steps = traitlets.Int(50, min=0, allow_none=True, help="A run pauses at this many steps.").tag(config=True)
    budget = traitlets.Float(5.0, min=0, allow_none=True, help="A run pauses at this many dollars.").tag(config=True)
    log = traitlets.Any(None, help="The log's path, or an nb.Log. By default .agentnb/log.duckdb.").tag(config=True)
    session = traitlets.Unicode(None, allow_none=True, help="The notebook's own session's name.").tag(config=True)

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.executions = Executions(shell)
        self.location = Location.of(shell)
