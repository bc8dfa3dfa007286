"""The buttons under a paused run."""

from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.harness.wake import Decision, Options
from agentnb.notebook.agents import agent_of_run
from agentnb.notebook.live import LiveView
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import Output
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.views.html import render


class Decisions(Panel):
    """The run goes on in `output`, which is also what the notebook saves."""

    def __init__(self, notebook: Notebook, run: Run, output: Output, first: int) -> None:
        super().__init__(notebook)
        self._run, self._output, self._first = run, output, first
        self._session = notebook.log.session(run.events[-1].session_id)
        self._name = self._session.name

    def html(self, interactive: bool) -> str:
        return render("decisions", run=self._run)

    def save(self) -> None:
        """Buttons are of no use without their kernel."""

    @operation(writes=True)
    def approve(self, click: Click) -> None:
        self._go_on({click.value: Decision(True)})

    @operation(writes=True)
    def deny(self, click: Click) -> None:
        self._go_on({click.value: Decision(False, click.fields.get(click.value, "").strip())})

    @operation(writes=True)
    def resume(self, click: Click) -> None:
        self._go_on({})

    @operation(writes=True)
    def step(self, click: Click) -> None:
        self._go_on({}, steps=1)

    def _go_on(self, decisions: dict[str, Decision], steps: int | None = None) -> None:
        latest = self._session.last_run
        if not latest or latest.events[-1].id != self._run.events[-1].id or self._session.name != self._name:
            raise UsageError("The session has moved on since this pause, so nothing was done. See %agent timeline.")
        agent = agent_of_run(self.notebook, self._run.agent, {})
        try:
            with LiveView(self.notebook, (), self._output) as view:
                for event in self._run.events:
                    view.on_event(event)
                options = Options(steps, decisions, on_event=view.on_event, on_delta=view.on_delta)
                view.settle(self._session._wake(agent, options), first=self._first)
        finally:
            self._run = self._session.last_run or self._run
            self.notebook.last_played = None  # `pull` and `code` must see what has just been done
