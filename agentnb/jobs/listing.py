"""Which jobs and experiments a log has, and which of their sessions this process has asked for."""

from collections.abc import Iterable

from agentnb.errors import require
from agentnb.jobs.matching import RecordedRow, Unlisted
from agentnb.jobs.results import users_session
from agentnb.state.jobs import Experiment, JobSessions
from agentnb.store.store import Store


class RowsAskedFor:
    """The sessions that this process's jobs have run, replayed or studied, in a log that others may share."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._session_ids: dict[str, None] = {}

    def add(self, session_ids: Iterable[str]) -> None:
        self._session_ids.update(dict.fromkeys(session_ids))

    def session_ids(self) -> list[str]:
        """List those that have not been forgotten, with their simulated users'."""
        asked = {id for row in list(self._session_ids) for id in (row, users_session(row))}
        return [id for _, id in self._store.sessions.numbered() if id in asked] if asked else []


def jobs_in(store: Store) -> list[JobSessions]:
    """List every job, oldest first."""
    sessions: dict[str, dict[str, None]] = {}
    for row in store.records.read(RecordedRow):
        sessions.setdefault(row.key, {})[row.value.session_id] = None
    if not sessions:
        return []
    unlisted = {found.value.session_id for found in store.records.read(Unlisted)}
    known = {session_id for _, session_id in store.sessions.numbered()}
    jobs = []
    for name, own in sessions.items():
        users = [id for id in map(users_session, own) if id in known]
        rows, hidden = [id for id in own if id not in unlisted], [id for id in own if id in unlisted]
        jobs.append(JobSessions(name, rows, hidden + users))
    return jobs


def sessions_of_job(store: Store, name: str) -> list[str]:
    """List the sessions of the job with this name, unless a session has the name too."""
    require(name, str, "A session or a job is given by its name")
    if store.sessions.named(name):
        return []
    return next((job.session_ids for job in jobs_in(store) if job.name == name), [])


def experiments_in(store: Store) -> list[Experiment]:
    """List the latest finding of each experiment."""
    return list({found.key: found.value for found in store.records.read(Experiment)}.values())
