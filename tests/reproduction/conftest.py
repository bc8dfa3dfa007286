import pytest

import agentnb as nb
from agentnb.tools.box_pool import BoxPool
from tests.notebook.conftest import notebook_log, shell

__all__ = ["notebook_log", "shell"]


@pytest.fixture
def work(session):
    """Makes a run of these calls. One that starts with $ is a shell command."""

    def work(*sources, session=session, prompt="Go.", answer="Done.", tools=(), **shared):
        turns = [
            source
            if isinstance(source, dict)
            else nb.ScriptedModel.call("bash", command=source[2:])
            if source.startswith("$ ")
            else nb.ScriptedModel.call("python", code=source)
            for source in sources
        ]
        waiting = [*turns, answer]
        model = nb.ScriptedModel([lambda request: waiting.pop(0)] * 200)
        return session.run(prompt, nb.Agent(model, tools=tools), **shared)

    yield work
    BoxPool.get().close()
