"""Runs, wakes and forks. Each function yields (measure, value) for one contender."""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty

from benchmarks.peers.contenders import BESIDE, OURS
from benchmarks.peers.job import new_prompt
from tests.helpers import ROOT

SETTLE_SECONDS = 0.3
NEIGHBOURS_STEPS = 20


def bytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def settle(folder):
    """LangGraph writes its checkpoints in the background, and may have fallen behind."""
    before = None
    while before != (before := bytes_in(folder)):
        time.sleep(SETTLE_SECONDS)


def start(name, action, folder, *prompts):
    command = [sys.executable, "-m", "benchmarks.peers.worker", name, action, folder, *prompts]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def finished(*arguments):
    return spans_of(start(*arguments))


def spans_of(worker):
    """When each action began and ended."""
    stamps = [float(line) for line in worker.communicate()[0].split()]
    assert worker.returncode == 0, f"This failed: {worker.args[:5]}"
    return list(zip(stamps[::2], stamps[1::2], strict=True))


def killed(api, name, action, folder, prompt):
    """When the action began, and when its last request came. It is killed as it waits for the answer."""
    api.withhold, arrived = prompt, None
    with start(name, action, folder, prompt) as worker:
        try:
            while arrived is None:
                assert worker.poll() is None, f"{name} stopped before its last step."
                with suppress(Empty):
                    arrived = api.withheld.get(timeout=1)
            settle(folder)
        finally:
            worker.kill()
            api.withhold = None
        return float(worker.stdout.readline()), arrived


def runs(api, name, lengths):
    prompts = [new_prompt(steps) for steps in lengths]
    with tempfile.TemporaryDirectory() as folder:
        for prompt, steps, span in zip(prompts, lengths, finished(name, "run", folder, *prompts), strict=True):
            yield steps, api.ms_a_step(prompt, steps, *span)


def slow_runs(api, entries):
    """Race all entries at once against a slow model, in turns. Yields ((name, steps), ms a step).

    An entry is a name and its runs' lengths. `BESIDE` shares its log with a process that takes no turns.
    """
    with ExitStack() as ending:

        def begin(name, folder, lengths, in_turns=True):
            prompts = [new_prompt(steps) for steps in lengths]
            api.slow.update(prompts)
            api.in_turns.update(prompts if in_turns else ())
            worker = ending.enter_context(start(name, "run", folder, *prompts))
            ending.callback(worker.kill)
            return worker, prompts

        racing, neighbours = [], []
        api.waiting.clear()
        with api.turn:  # until all have started, and stand in a first run of one step, which does not count
            for name, lengths in entries:
                folder = ending.enter_context(tempfile.TemporaryDirectory())
                racing.append(begin(OURS if name == BESIDE else name, folder, [1, *lengths]))
                if name == BESIDE:
                    neighbours.append(begin(OURS, folder, [NEIGHBOURS_STEPS] * 200, in_turns=False))
            while len(api.waiting) < len(entries) or not all(api.arrivals[prompts[0]] for _, prompts in neighbours):
                assert all(worker.poll() is None for worker, _ in racing + neighbours), "A contender did not start."
                time.sleep(0.1)
        for (name, lengths), (worker, prompts) in zip(entries, racing, strict=True):
            for steps, prompt, span in zip(lengths, prompts[1:], spans_of(worker)[1:], strict=True):
                yield (name, steps), api.ms_a_step(prompt, steps, *span)
        assert all(worker.poll() is None for worker, _ in neighbours), "A second process stopped early."


def long_life(api, name, steps, repeats):
    """One run serves four measures, as it takes some peers a minute: it is killed in its last step, and woken."""
    prompt = new_prompt(steps)
    with tempfile.TemporaryDirectory() as folder:
        yield steps, api.ms_a_step(prompt, steps, *killed(api, name, "run", folder, prompt))
        for left in reversed(range(repeats)):
            began, _ = killed(api, name, "wake", folder, prompt) if left else finished(name, "wake", folder, prompt)[0]
            request = next(arrival for arrival in api.arrivals[prompt] if arrival.at > began)
            assert request.results == steps - 1, f"{name} woke at step {request.results + 1}."
            yield ("wake", steps), (request.at - began) * 1000
        yield ("stored", steps), bytes_in(folder) / 1e6
        for _ in range(repeats):
            [(began, ended)] = finished(name, "fork", folder, prompt)
            yield ("fork", steps), (ended - began) * 1000
