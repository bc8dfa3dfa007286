"""From what `Log.map` is given to a row for each run."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentnb.errors import UsageError, require
from agentnb.harness.agent import Agent, checked_agent
from agentnb.jobs.tasks import Result
from agentnb.sharing import Offer, PathLike, offers_of

if TYPE_CHECKING:
    from pandas import Index

Template = str | Callable[[Any], str]
Variables = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
Files = PathLike | Sequence[PathLike] | Callable[[Any], PathLike | Sequence[PathLike]]


@dataclass
class Row:
    labels: "Index[Any]"  # the input's
    item: int  # its place among those
    prompt: str | None  # None goes on with the run that is forked
    agent: Agent
    offers: Sequence[Offer]
    session_id: str = ""
    result: Result = field(default_factory=Result)
    replayed: bool = False


def rows_of(
    prompts: Any, template: Template | None, agents: Sequence[Agent], n: int, variables: Variables | None, files: Files
) -> list[Row]:
    """For each item, for each agent, `n` rows."""
    is_for_all = not callable(variables) and not callable(files)
    for_all = offers_for(None, variables, files) if is_for_all else []
    rows, (labels, items) = [], labelled(prompts)
    for place, (label, item) in enumerate(zip(labels, items, strict=True)):
        prompt = None if prompts is None else prompt_for(label, item, template)
        offers = for_all if is_for_all else offers_for(item, variables, files)
        rows += [Row(labels, place, prompt, agent, offers) for agent, _ in itertools.product(agents, range(n))]
    return rows


def check_limits(n: int, concurrency: int, budget: float | None) -> None:
    for name, value in (("n", n), ("concurrency", concurrency)):
        if not isinstance(value, int) or value < 1:
            raise UsageError(f"{name} is a whole number, 1 or more, not {value!r}.")
    if budget is not None and not (isinstance(budget, int | float) and budget >= 0):
        raise UsageError(f"budget is a number of dollars, 0 or more, not {budget!r}.")


def agents_of(given: Agent | Sequence[Agent] | None) -> list[Agent]:
    agents = [checked_agent(agent) or Agent() for agent in (given if isinstance(given, list | tuple) else [given])]  # type: ignore[arg-type]
    if not agents:
        raise UsageError("agent= takes an nb.Agent, or a list of at least one.")
    return agents


def labelled(prompts: Any) -> "tuple[Index[Any], list[Any]]":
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


def offers_for(item: Any, variables: Variables | None, files: Files) -> list[Offer]:
    paths = files(item) if callable(files) else files
    named = variables(item) if callable(variables) else variables
    return offers_of(named, paths, Path.cwd())
