"""A cell's output while its run is going, and what is left in the notebook afterwards."""

import contextvars
import string
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Self

from IPython.display import display

from agentnb import events as ev
from agentnb.errors import AgentnbError
from agentnb.harness.run import Run
from agentnb.models.human import HumanModel
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import Output, is_interactive
from agentnb.replay import entries
from agentnb.replay.continuation import Continuation
from agentnb.replay.running_cell import Played
from agentnb.state.trace import Trace
from agentnb.support.redaction import redact
from agentnb.views.charts import chart_bundle
from agentnb.views.exhibits import Exhibits
from agentnb.views.html import Bundle, templates
from agentnb.views.report import Report
from agentnb.views.run import Annotations, Draft, run_view, waiting_view

FRAME_SECONDS = 0.1
LONGEST_FRAME_SECONDS = 1.0
SHARE_OF_TIME = 0.1  # the most that drawing may take from the run
BYTES_A_SECOND = 1_000_000
LONGEST_DRAFT = 20_000
# A key that has only half arrived would not be recognised, so a word is shown once it is whole.
KEY_CHARACTERS = string.ascii_letters + string.digits + "-_"
LONGEST_KEY = 300
BEFORE_FIRST_REPLY = ("run_started", "step_started")  # all that a run has done before the model first answers
CHARTS_AFTER_A_CLICK = "To make its charts interactive, run the cell again. It replays, for free."

# Shows buttons under a paused run. It is given the way to go on, the way to draw that, what the cell shows, and where.
Buttons = Callable[[Notebook, Run, Continuation, Callable[[], "LiveView"], Bundle, Output], None]


class LiveView:
    """Draws a run in its cell.

    Any thread may call `on_event` and `on_delta`, for child runs too. They only take note, and a thread of its own
    draws.
    """

    def __init__(
        self, notebook: Notebook, remarks: Sequence[str], buttons: Buttons, earlier: "LiveView | None" = None
    ) -> None:
        """Make a view. With `earlier`, a button goes on with that view's run, in its output."""
        self._buttons = buttons
        self._notebook, self._given, self._remarks = notebook, remarks, list[str]()
        self._output: Output = earlier._output if earlier else Output()
        self._first: int = earlier._first if earlier else 0  # the position from which the events are this cell's
        self._earlier_annotations: Annotations | None = earlier._annotations() if earlier else None
        self._in_a_cell = earlier is None
        self.on_shown: Callable[[Bundle], None] = lambda view: None
        self._cell = notebook.cell  # the painter's thread runs no cell, so it cannot ask later
        self._trace = Trace(is_live=True)
        self._runs: dict[str | None, Trace] = {}
        self._deltas: dict[str, list[str]] = {}
        self._lock = threading.Lock()
        self._changed, self._over = threading.Event(), threading.Event()
        self.last_seen: Run | None = None
        self._charts_shown: list[str] = []  # a view may settle twice
        self._painter: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def begin(self) -> None:
        """Start drawing. A replay has nothing to draw until it is over."""
        if is_interactive(self._notebook):
            # ipykernel 7 tells by a context variable which cell an output belongs to; 6 takes the running cell.
            self._painter = threading.Thread(target=contextvars.copy_context().run, args=[self._paint], daemon=True)
            self._painter.start()
            self._changed.set()  # a kernel's first event comes only after the SDK has loaded

    def on_event(self, event: ev.Event) -> None:
        with self._lock:
            if not (trace := self._runs.get(event.run_id)):
                trace = self._runs[event.run_id] = Trace(is_live=True) if self._runs else self._trace
            trace.apply(event)
            if isinstance(event.body, ev.RunStarted) and (parent := self._runs.get(event.body.parent_run_id or "")):
                parent.adopt(trace)
            if trace is self._trace and event.kind.startswith("step_"):
                self._deltas = {}
        if isinstance(event.body, ev.StepStarted) and event.body.model == HumanModel.name and self._in_a_cell:
            self._make_way()
        self._changed.set()

    def _make_way(self) -> None:
        """Draw nothing until the run stops, and then below what a person has been asked and has typed."""
        self._stop_painting()
        self._output.clear()
        self._output = Output()

    def on_delta(self, run_id: str, kind: str, text: str) -> None:
        if run_id == self._trace.run_id:
            self._deltas.setdefault(kind, []).append(text)
            self._changed.set()

    def finish(self, played: Played, first: int) -> None:
        self._first = first
        if played.run:
            self.settle(played.run, played.replayed)

    def settle(self, run: Run, replayed: bool = False) -> None:
        """Leave the run in the notebook as it stands, with buttons if it can go on from there."""
        self._stop_painting()
        self.last_seen = run
        may_go_on = self._in_a_cell and is_interactive(self._notebook) and run.status == "paused"
        continuation = self._cell.continuation() if may_go_on and run.reason != "superseded" else None
        classes = self._paused_classes if continuation or not self._in_a_cell else ""
        # Buttons must come straight after the view, and a click cannot add an output to its cell.
        trace, has_last_word = run.trace(), self._in_a_cell and not continuation
        exhibits = Exhibits(Report(trace, self._first), as_outputs=has_last_word)
        annotations = self._annotations()
        if exhibits.has_sketches and not self._in_a_cell and run.status == "completed":
            annotations = annotations._replace(remarks=[*annotations.remarks, CHARTS_AFTER_A_CLICK])
        view = run_view(trace, annotations, replayed, first=self._first, classes=classes, exhibits=exhibits)
        self._show(view)
        for chart in exhibits.outputs:
            if chart["spec"] not in self._charts_shown:
                self._charts_shown.append(chart["spec"])
                display(chart_bundle(chart), raw=True)
        if continuation:
            self._earlier_annotations = self._annotations()
            next_view = partial(LiveView, self._notebook, (), self._buttons, self)
            self._buttons(self._notebook, run, continuation, next_view, view, self._output)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop_painting()
        if kind and self._trace.run_id:
            try:
                self._first = self._first or self._trace.events[0].position
                self.settle(self._notebook.log.run(self._trace.run_id))
            except AgentnbError:  # the log is out of reach, as the error on its way out says
                self._trace.is_live = False
                self._show(run_view(self._trace, self._annotations()))
        elif self._in_a_cell and not self.last_seen:
            self._output.clear()

    def _show(self, view: Bundle) -> None:
        self._output.show(view)
        self.on_shown(view)

    def _annotations(self) -> Annotations:
        if self._earlier_annotations:
            return self._earlier_annotations
        cell = self._cell
        self._remarks += [*self._notebook.take_notices(), *cell.take_notices()]
        annotations = Annotations(list(dict.fromkeys([*self._remarks, *self._given])), cell.place)
        if (replaced := cell.replaced) and (run := self._replaced_run):
            return annotations._replace(
                replaces=run.prompt, kept_as=f"%%agent {replaced.line}".strip() + f"\n{run.prompt}"
            )
        return annotations

    @cached_property
    def _replaced_run(self) -> Run | None:
        replaced = self._cell.replaced
        return entries.run_of(self._notebook.store, replaced) if replaced else None

    def _stop_painting(self) -> None:
        self._over.set()
        self._changed.set()
        if self._painter:
            self._painter.join()

    def _paint(self) -> None:
        pause = FRAME_SECONDS
        while self._changed.wait() and not self._over.wait(pause):
            self._changed.clear()
            if self._over.is_set():
                return
            self._recall_start()
            began = time.thread_time()
            with self._lock:
                view = self._frame()
            self._show(view)
            owed = max((time.thread_time() - began) / SHARE_OF_TIME, len(view["text/html"]) / BYTES_A_SECOND)
            pause = min(max(owed, FRAME_SECONDS), LONGEST_FRAME_SECONDS)

    def _frame(self) -> Bundle:
        events = self._trace.events
        is_answered = self._deltas or any(event.kind not in BEFORE_FIRST_REPLY for event in events)
        if not events or not (is_answered or templates.cache_info().currsize):
            return waiting_view(self._trace)
        draft = Draft(self._streamed_text("thinking")[-600:], self._streamed_text("text"))
        classes = "" if self._in_a_cell else self._paused_classes
        return run_view(self._trace, self._annotations(), draft=draft, classes=classes)

    @property
    def _paused_classes(self) -> str:
        return f"anb-paused {self._output.css_class}"

    def _recall_start(self) -> None:
        """Read a resumed run's start from the log, since its labels come from there and it is not announced again."""
        if self._trace.run_id and not self._trace.started:
            with suppress(AgentnbError):
                self._trace.started = Trace.of(self._notebook.log.run(self._trace.run_id).events[:1]).started

    def _streamed_text(self, kind: str) -> str:
        text = redact("".join(self._deltas.get(kind, ())))[-LONGEST_DRAFT:]
        return text[: max(len(text.rstrip(KEY_CHARACTERS)), len(text) - LONGEST_KEY)]
