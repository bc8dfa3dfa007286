"""What a log knows of jobs and experiments beyond their sessions' events. `jobs/` writes it, and views read it."""

from collections.abc import Sequence
from typing import NamedTuple

from agentnb.store.records import record


class JobSessions(NamedTuple):
    """The sessions that a job has worked in, oldest first."""

    name: str
    rows: Sequence[str]
    unlisted: Sequence[str]  # an experiment's trials, and judges' and simulated users' sessions

    @property
    def session_ids(self) -> list[str]:
        return [*self.rows, *self.unlisted]


@record("experiment")
class Experiment:
    """What `bisect` or `ablate` last found about a run. Its key is the job's name."""

    kind: str
    job: str
    session_id: str
    run_id: str
    verdict: str
    headline: str
    detail: str
    labels: list[str]
    remarks: list[str]
    tallies: list[tuple[str, int, int]]  # for each kind of trial: its name, its successes and its trials
    cost: float | None
