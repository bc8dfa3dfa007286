"""A job's rows, and making them from what `Log.map` is given."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentnb import events as ev
from agentnb.errors import UsageError, require
from agentnb.harness.agent import Agent, checked_agent
from agentnb.harness.wake import Trial
from agentnb.jobs.results import Result
from agentnb.jobs.users import SimulatedUser, User, player_of, takes_item, with_user
from agentnb.sharing import Offer, PathLike, offers_of
from agentnb.sharing.functions import strings_in
from agentnb.sharing.mentions import refuse_unshared
from agentnb.state.changes import as_data
from agentnb.store.sessions import Point

if TYPE_CHECKING:
    from pandas import Index

Template = str | Callable[[Any], str]
Variables = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
Files = PathLike | Sequence[PathLike] | Callable[[Any], PathLike | Sequence[PathLike]]


@dataclass
class Row:
    prompt: str | None  # None goes on with the run that is forked
    agent: Agent
    start: Point | None = None  # what its session forks
    edits: Sequence[ev.ContextEdited] = ()  # made in its session first
    offers: Sequence[Offer] = ()
    state: Any = None
    user: SimulatedUser | None = None
    reach: Agent | None = None  # stands for all the code that it runs, if that is more than its agent's
    item: Any = None
    task: Any = None  # the item's label
    agent_name: str = ""
    trial: int = 0
    trial_of: Trial | None = None  # set if it is an experiment's
    is_listed: bool = True

    session_id: str = ""
    result: Result = field(default_factory=Result)
    replayed: bool = False
    scores: Sequence[ev.RunScored] = ()

    @property
    def reader(self) -> Agent:
        """The agent whose tools' inputs a replay of the row depends on."""
        return self.reach or self.agent

    @property
    def values(self) -> dict[str, float]:
        return {score.name: score.value for score in self.scores if score.value is not None}

    @property
    def error(self) -> str | None:
        """Why it failed or paused, or else why it has no score."""
        return self.result.error or next((score.reason for score in self.scores if score.value is None), None)


@dataclass(frozen=True)
class Recipe:
    """How `map` makes a row of each item."""

    template: Template | None
    variables: Variables | None
    files: Files
    state: Any
    user: User | None
    persona: Template | None
    max_turns: int

    def rows(self, prompts: Any, agents: Sequence[Agent], starts: Sequence[Point | None], n: int) -> list[Row]:
        """Make `n` rows for each agent, for each start, for each item."""
        check_count("n", n)
        check_count("max_turns", self.max_turns)
        player = None if self.user is None else player_of(self.user)
        if self.persona is not None and not isinstance(player, Agent):
            raise UsageError("persona= tells an agent which user it plays, so it needs user= to be an nb.Agent.")
        cast = [(agent, name, with_user(agent, player)) for agent, name in zip(agents, names_of(agents), strict=True)]
        is_for_all = not callable(self.variables) and not callable(self.files)
        for_all = offers_for(None, self.variables, self.files) if is_for_all else []
        common_state = None if callable(self.state) else as_data(self.state)
        rows = []
        for label, item in zip(*labelled(prompts), strict=True):
            prompt = None if prompts is None else prompt_for(label, item, self.template)
            offers = for_all if is_for_all else offers_for(item, self.variables, self.files)
            refuse_unshared(typed_part(prompt, self.template), [offer.name for offer in offers])
            state = as_data(self.state(item)) if callable(self.state) else common_state
            if state is not None and prompt is None:
                raise UsageError("state= goes with a prompt. A run that is continued keeps the state that it had.")
            user = None if player is None else self._user_for(player, label, item)
            for start, (agent, name, reach), trial in itertools.product(starts, cast, range(n)):
                task = start.length if start and prompts is None else label
                rows.append(Row(prompt, agent, start, (), offers, state, user, reach, item, task, name, trial))
        return rows

    def _user_for(self, player: User, label: Any, item: Any) -> SimulatedUser:
        if not isinstance(player, Agent):
            return SimulatedUser(player, self.max_turns, (item,) if takes_item(player, "user=") else ())
        persona = "" if self.persona is None else prompt_for(label, item, self.persona)
        return SimulatedUser(player, self.max_turns, persona=persona)


def check_count(name: str, value: int) -> None:
    if not isinstance(value, numbers.Integral) or value < 1:
        raise UsageError(f"{name} is a whole number, 1 or more, not {value!r}.")


def names_of(agents: Sequence[Agent]) -> list[str]:
    """Call each agent by its name, or else by its model. A repeated name gets a number."""
    wanted = [agent.models[0].name if agent.name == Agent.name else agent.name for agent in agents]
    names: list[str] = []
    for name in wanted:
        numbered = (f"{name}-{number}" for number in itertools.count(2))
        names.append(next(free for free in numbered if free not in names + wanted) if name in names else name)
    return names


def agents_of(given: Agent | Sequence[Agent] | None) -> list[Agent]:
    agents = [checked_agent(agent) or Agent() for agent in (given if isinstance(given, list | tuple) else [given])]  # type: ignore[arg-type]
    if not agents:
        raise UsageError("agent= takes an nb.Agent, or a list of at least one.")
    return agents


def labelled(prompts: Any) -> "tuple[Index[Any], list[Any]]":
    """Split what `map` is given into its index and its items."""
    import pandas as pd

    if hasattr(prompts, "columns") and hasattr(prompts, "to_pandas"):  # polars or Arrow, which would give its columns
        prompts = prompts.to_pandas()
    if isinstance(prompts, pd.DataFrame):
        return prompts.index, prompts.to_dict("records")
    if isinstance(prompts, pd.Series):
        return prompts.index, list(prompts)
    if isinstance(prompts, Mapping):
        return pd.Index(list(prompts)), list(prompts.values())
    require(prompts, Iterable | None, "map takes a list of prompts, or a DataFrame and a template")
    items = [prompts] if isinstance(prompts, str | None) else list(prompts)
    return pd.RangeIndex(len(items)), items


def prompt_for(label: Any, item: Any, template: Template | None) -> str:
    prompt = item
    if callable(template):
        prompt = template(item)
    elif template is not None:
        fields = {str(key): value for key, value in item.items()} if isinstance(item, Mapping) else {}
        try:
            prompt = template.format(item, **fields)
        except (LookupError, AttributeError, ValueError, TypeError) as error:
            offered = ", ".join(f"{{{name}}}" for name in fields or [""])
            raise UsageError(
                f"The template does not fit row {label}: {error!r}. It can use {offered}. Double any other brace."
            ) from None
    elif isinstance(item, Mapping):
        prompt = item.get("prompt", item)
    if not isinstance(prompt, str) or not prompt.strip():
        advice = "" if template or isinstance(prompt, str) else ' Give a template, such as template="Rate {column}".'
        raise UsageError(f"Row {label} has no prompt, but {prompt!r:.60}.{advice}")
    return prompt


def typed_part(prompt: str | None, template: Template | None) -> str:
    """Return what the user wrote of a prompt, without the data that a template fills in."""
    if callable(template):
        return " ".join(strings_in(template.__code__)) if hasattr(template, "__code__") else ""
    return template or prompt or ""


def offers_for(item: Any, variables: Variables | None, files: Files) -> list[Offer]:
    paths = files(item) if callable(files) else files
    named = variables(item) if callable(variables) else variables
    return offers_of(named, paths, Path.cwd())
