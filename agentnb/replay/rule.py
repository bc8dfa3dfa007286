"""The one replay rule, for cells, lessons, keyed runs and jobs.

Work is the same if it asks the same, part by part. It is current if its tools would also read the same.
"""

from typing import NamedTuple

from agentnb.replay.reach import code_settings
from agentnb.replay.reads import Inputs, Reads
from agentnb.support.digests import Parts

ASKED = {
    "text": "the prompt",
    "shared": "what is shared",
    "state": "the state",
    "user": "the simulated user",
    "fresh": "--fresh",
    "cells": "what --cells shows",
    "model": "the model",
    "settings": "the model's settings",
    "address": "the model's address",
    "provider": "the model's provider",
    "system": "the system prompt",
    "instructions": "the instructions",
    "tools": "the list of tools",
    "tool options": "the tools' options",
    "sandbox": "the sandbox",
    "options": "the command's options",
    "position": "the position",
}
READ = {
    "share": "@{}",
    "variable": "{}",
    "held": "{}",
    "tool": "the tool {}",
    "setting": "the agent's {}",
    "environment": "the environment variable {}",
    "pattern": "the files {}",
    "listing": "the listing of {}",
}


class Fingerprint(NamedTuple):
    asked: Parts
    reads: Reads
    is_partial: bool = False  # it was recorded by a version that had fewer parts


class Verdict(NamedTuple):
    differs: list[str]  # the parts of what is asked
    changed: list[str]  # the parts of what the tools read
    unchecked: list[str]  # in words


def judge(recorded: Fingerprint, asked: Parts, inputs: Inputs | None) -> Verdict:
    """Compare recorded work with what is asked now, and with what the tools of `inputs` would read."""
    differs, unchecked = [], []
    for part in {**recorded.asked, **asked}:
        if part == "address" and part not in recorded.asked and not recorded.is_partial:
            continue  # a lesson's, which replays wherever the model is
        then, now = recorded.asked.get(part, None if recorded.is_partial else ""), asked.get(part, "")
        if then != now and None in (then, now):
            unchecked.append(in_words(part))
        elif then != now:
            differs.append(part)
    changed = inputs.changed(recorded.reads) if inputs and not differs else []
    if inputs and not (differs or recorded.is_partial):
        changed += [part for part in code_settings(inputs.agent) if part not in recorded.reads.values]
    if inputs and recorded.is_partial and inputs.reach.digests:
        unchecked.append("its tools' code and what they read")
    return Verdict(differs, changed, [*unchecked, *recorded.reads.unchecked])


def changed_midway(parts: list[str]) -> Reads:
    """Note as unchecked the earlier calls of a run that broke, and goes on after these parts have changed."""
    return Reads({}, [f"the calls made before {in_words(part)} changed" for part in parts])


def in_words(part: str) -> str:
    kind, _, name = part.partition(":")
    return ASKED.get(part) or READ.get(kind, f"the {kind} {{}}").format(name)
