"""The log: every session, and the ways to look across them."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from agentnb.analysis import summary
from agentnb.api import exchange
from agentnb.api.session import Session
from agentnb.errors import LogError, UsageError, require
from agentnb.events import Event
from agentnb.harness.agent import Agent, checked_agent
from agentnb.harness.run import Run
from agentnb.housekeeping import erasing
from agentnb.sharing import PathLike, offers_of
from agentnb.store import sql
from agentnb.store.addresses import address_of, is_address
from agentnb.store.cursors import Page, page_of
from agentnb.store.sessions import LEFT_BEHIND, check_name
from agentnb.store.store import Store, store_at
from agentnb.tools.memory import list_notes

if TYPE_CHECKING:
    from concurrent.futures import Future

    from pandas import DataFrame

    from agentnb.api.recording import Recording
    from agentnb.jobs.rows import Files, Template, Variables
    from agentnb.jobs.scoring import Score
    from agentnb.jobs.users import User
    from agentnb.reproduction.report import Report

DEFAULT_PATH = Path(".agentnb", "log.duckdb")


class Log:
    """A DuckDB file, by default `.agentnb/log.duckdb`, that any number of processes can share.

    Given a `postgresql://…` URL, it is a database that many machines can share.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        require(path, str | os.PathLike | None, "A log is opened by its path or its URL")
        self._location = address_of(str(path)) if is_address(path) else prepared(DEFAULT_PATH if path is None else path)
        self._store.open()

    @property
    def _store(self) -> Store:
        return store_at(self._location)

    @property
    def path(self) -> Path | str:
        """The file, or the database's URL without its password."""
        return self._location if is_address(self._location) else Path(self._location)

    def session(self, name: str | None = None) -> Session:
        """Open the session with this name or id. A name that is new makes one; so does no name."""
        sessions = self._store.sessions
        if name is None:
            return Session(self._location, session_id=sessions.create())
        if not sessions.named(check_name(name)) and sessions.exists(name):
            return Session(self._location, session_id=name)
        sessions.open(name)
        return Session(self._location, name=name)

    def __getitem__(self, name: str) -> Session:
        """Open the session with this name or id, which must exist."""
        if name not in self:
            names = list(self._store.sessions.names())
            listed = ", ".join(names[-20:]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
            raise UsageError(f"There is no session called {name}. The sessions are: {listed or 'none yet'}.")
        return self.session(name)

    def __contains__(self, name: str) -> bool:
        require(name, str, "A session is given by its name or its id")
        return bool(self._store.sessions.named(name)) or self._store.sessions.exists(name)

    def sessions(self, cursor: str | None = None, limit: int = 100) -> Page[Session]:
        """List a page of the sessions, oldest first, without experiments' forks. Pass its `cursor` for the next."""
        from agentnb.jobs.matching import unlisted

        hidden, numbered = unlisted(self._store), self._store.sessions.numbered()
        listed = [(serial, Session(self._location, session_id=id)) for serial, id in numbered if id not in hidden]
        return page_of(listed, "sessions", cursor, limit)

    def notes(self, space: str = "default", cursor: str | None = None, limit: int = 100) -> Page[tuple[str, str]]:
        """List a page of the titles and texts that agents keep in `Memory`, oldest first."""
        require(space, str, "A space is given by its name")
        return list_notes(self._store, space, cursor, limit)

    def run(self, run_id: str) -> Run:
        require(run_id, str, "A run is given by its id")
        if not (events := self._store.run_events(run_id)):
            raise UsageError(f"There is no run {run_id}. The `runs` view lists them.")
        return Run(self._store, events)

    def sql(self, query: str, parameters: Sequence[Any] = (), /, **frames: Any) -> DataFrame:
        """Run one SELECT over the views, and over any frames passed by name. It cannot change the log."""
        require(query, str, "A query is text")
        return sql.select(self._store, query, parameters, frames)

    def map(
        self,
        prompts: Any = None,
        agent: Agent | Sequence[Agent] | None = None,
        *,
        name: str = "map",
        template: Template | None = None,
        variables: Variables | None = None,
        files: Files = (),
        fork: Session | str | None = None,
        at: int | Sequence[int] | None = None,
        n: int = 1,
        state: Any = None,
        user: User | None = None,
        persona: Template | None = None,
        max_turns: int = 10,
        score: Score | None = None,
        judge: Any = None,
        concurrency: int | None = None,
        budget: float | None = None,
        executor: Any = None,
        progress: bool = True,
    ) -> DataFrame:
        """Run each prompt in a session of its own. Run again, it does only what is unfinished or changed.

        prompts: a list, a Series, a dict or a DataFrame. The result has a row for each, in the same order.
        agent: with a list of agents, each prompt goes to each. `n` repeats each of those.
        template: makes the prompt, as in "Rate {review}" for a DataFrame or "Rate {}" for a list. Or a function.
        variables, files: what each sandbox gets, or functions from the item to that.
        fork, at: start from this session, before this position or each of these. With no prompts, continue its run.
        state: what `call.state` starts as, or a function from the item to that.
        user: an agent, or a function from an answer to the next prompt or None. It replies for up to `max_turns`.
        persona: a template that tells such an agent whom it plays.
        score: a function of the `Run`, and of the item too if it takes two; or a sentence for a model to judge by.
        judge: that model, or an agent. By default it is the first agent's model.
        concurrency: how many at a time: 8, or 64 with an executor.
        budget: in dollars, for all the rows together.
        executor: any `concurrent.futures.Executor`, or a Dask client.
        """
        from agentnb.jobs import matching, tables
        from agentnb.jobs.job import Job
        from agentnb.jobs.rows import Recipe, agents_of, labelled
        from agentnb.jobs.scoring import Scorer

        agents = agents_of(agent)
        scorer = None if score is None else Scorer(score, judge, agents[0])
        forked = None if fork is None else fork.id if isinstance(fork, Session) else self[fork].id
        starts = matching.fork_points(self._store, forked, at, continues=prompts is None)
        with Job(self._store, name, concurrency, budget, executor, progress) as job:
            rows = Recipe(template, variables, files, state, user, persona, max_turns).rows(prompts, agents, starts, n)
            job.notice = tables.largest_cost(job, rows) if scorer else ""
            job.run(rows)
            if scorer:
                scorer.score_rows(job, rows)
        for said in [*job.not_checked(), *tables.unscored(rows)]:
            warnings.warn(said, stacklevel=2)
        table = tables.table_of(self._store, rows, scorer, with_positions=isinstance(at, Iterable))
        if rows and hasattr(prompts, "items"):
            table.index = labelled(prompts)[0].repeat(len(starts) * len(agents) * n)
        return table

    def submit(
        self,
        executor: Any,
        prompt: str,
        agent: Agent | None = None,
        *,
        session: Session | str | None = None,
        variables: Mapping[str, Any] | None = None,
        files: Sequence[PathLike] = (),
    ) -> Future[Run]:
        """Hand one run to an executor, in `session` or in a new one. From inside a tool, it is that call's child."""
        from agentnb.jobs import executors

        executor, offers = executors.executor_of(executor), offers_of(variables, files, Path.cwd())
        session_id = (
            None if session is None else (session if isinstance(session, Session) else self.session(session)).id
        )
        return executors.submit(self._store, executor, prompt, checked_agent(agent) or Agent(), offers, session_id)

    def summary(self) -> summary.Summary:
        """Chart the cost by model, the slowest tools, the cache's hit rate and where runs fail."""
        return summary.summary(self.sql)

    def record(self, name: str = "recording", *, replay: bool = False) -> Recording:
        """Record the requests that a `with` block makes through the anthropic or openai SDK, as sessions.

        replay: answer each request that was recorded under this name from the log. The block's own tools still run.
        """
        from agentnb.api.recording import Recording

        return Recording(self._store, name, replay)

    def import_(self, path: object) -> exchange.Imported:
        """Bring in other tools' runs or an export, from a file, a folder or an object. Returns their sessions."""
        return exchange.import_(self._store, path)

    def export(
        self, path: str | os.PathLike[str], *sessions: str, overwrite: bool = False
    ) -> exchange.Exported | Report:
        """Write these sessions or jobs, or all, as a log (.duckdb), a page (.html), a table (.parquet) or ATIF (.json).

        A report (.ipynb) is one session's checked code, as a notebook that runs without agentnb.
        """
        if exchange.is_report(path):
            names = sessions or [name for name in self._store.sessions.names() if not LEFT_BEHIND.fullmatch(name)]
            return exchange.export_report(self._store, path, [self[name]._head for name in names], overwrite)
        from agentnb.jobs.listing import sessions_of_job

        ids = [id for name in sessions for id in sessions_of_job(self._store, name) or [self[name].id]]
        return exchange.export(self._store, path, ids, overwrite)

    def subscribe(self, listener: Callable[[Event], object], *kinds: str) -> Callable[[], None]:
        """Call `listener` with each event (of these kinds) that this process commits. Returns a way to stop."""
        if not callable(listener) or not all(isinstance(kind, str) for kind in kinds):
            raise UsageError('Give a function, and then any kinds of event: subscribe(print, "step_completed").')

        def listen(event: Event) -> None:
            if not kinds or event.kind in kinds:
                listener(event)

        listeners = self._store.listeners
        listeners.append(listen)
        return lambda: listeners.remove(listen) if listen in listeners else None

    def gc(self, *sessions: str, branches: bool = False, history: bool = False, dry_run: bool = False) -> int:
        """Free snapshots and shared data, and return the bytes freed. Events always stay.

        It frees what nothing refers to, and what you give up: all of these `sessions`', all of the `branches` that
        rewinds left behind, or the `history` before each session's latest snapshot.
        """
        return erasing.gc(self._store, [self[name].id for name in sessions], branches, history, dry_run)

    def forget(self, name: str, *, confirm: bool = False) -> list[erasing.ToErase]:
        """List a session with its branches and children. With `confirm`, erase them from the disk for good."""
        return erasing.forget(self._store, self[name].id, confirm)

    def close(self) -> None:
        """Let go of the file now. That also happens by itself within moments, and the log stays usable."""
        self._store.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Log({self._location!r})"


def prepared(given: str | os.PathLike[str]) -> str:
    """Resolve a path, and make its folder. A folder called `.agentnb` is private, and ignored by git."""
    if re.match(r"[\w+]{2,}://|:memory:", os.fspath(given)):
        raise UsageError("A log is a file, or a URL that starts with postgresql://.")
    path = Path(given).expanduser().resolve()
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'log.duckdb'}.")
    try:
        if path.parent.name == DEFAULT_PATH.parent.name and not (path.parent / ".gitignore").exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (path.parent / ".gitignore").write_text("*\n", encoding="utf-8")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LogError(f"Cannot make a log in {path.parent}: {error.strerror}.") from None
    return str(path)
