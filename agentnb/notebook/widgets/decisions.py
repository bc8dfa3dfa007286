"""The buttons under a paused run, beside the calls that they decide on."""

from collections.abc import Callable

from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.harness.wake import Decision, Options
from agentnb.notebook.agents import agent_of_run
from agentnb.notebook.live import LiveView
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import Output
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.replay import commands
from agentnb.replay.continuation import Continuation
from agentnb.views.html import Bundle, render
from agentnb.views.report import Report
from agentnb.views.text import Space


class Decisions(Panel):
    """A paused run's buttons. The run goes on in the cell's own output, which is also what the notebook saves."""

    def __init__(
        self,
        notebook: Notebook,
        run: Run,
        continuation: Continuation,
        view: Callable[[], LiveView],
        shown: Bundle,
        output: Output,
    ) -> None:
        super().__init__(notebook, output)
        self._run, self._continuation, self._view, self._shown = run, continuation, view, shown
        self._is_open = True
        self._attached = 0
        notebook.panels.add(self)

    def html(self, interactive: bool) -> str:
        report = Report(self._run.trace()) if self._is_open and self._run.status != "completed" else None
        # A page that has been reloaded no longer gets updates of the output, so the widget takes its place.
        whole = self._shown["text/html"] if self._attached > 1 else ""
        return render("decisions", report=report, space=Space(), whole=whole)

    def save(self) -> None:
        """Save nothing: buttons are of no use without their kernel."""

    def is_current(self) -> bool:
        was_open, self._is_open = self._is_open, self._is_open and self._continuation.is_open()
        return was_open == self._is_open

    @operation()
    def attach(self, click: Click) -> None:
        self._attached += 1
        self.is_current()

    @operation(writes=True)
    def approve(self, click: Click) -> None:
        self._go_on(f"approve {click.value}", {click.value: Decision(True)})

    @operation(writes=True)
    def deny(self, click: Click) -> None:
        reason = click.fields.get(click.value, "").strip()
        self._go_on(f"deny {click.value} {reason}", {click.value: Decision(False, reason)})

    @operation(writes=True)
    def resume(self, click: Click) -> None:
        self._go_on("resume", {})

    @operation(writes=True)
    def step(self, click: Click) -> None:
        self._go_on("step 1", {}, steps=1)

    def _go_on(self, text: str, decisions: dict[str, Decision], steps: int | None = None) -> None:
        self.is_current()
        if not self._is_open:
            raise UsageError("The session has moved on since this pause, so nothing was done. See %agent timeline.")
        view = self._view()
        view.on_shown = self._follow
        try:
            with view:
                view.begin()
                for event in self._run.events:
                    view.on_event(event)
                options = Options(steps, decisions, on_event=view.on_event, on_delta=view.on_delta)
                command = commands.wake(
                    self.notebook.store, lambda agent: agent_of_run(self.notebook, agent, {}), options, text
                )
                view.settle(self._continuation.go_on(command))
        finally:
            self._run = view.last_seen or self._run

    def _follow(self, shown: Bundle) -> None:
        """Follow the cell's output with no buttons: while the run is at work there is nothing to decide."""
        self._shown = shown
        if self.frame:
            self.frame.html = render("decisions", report=None, whole=shown["text/html"] if self._attached > 1 else "")
