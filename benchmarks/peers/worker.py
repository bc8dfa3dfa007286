"""One contender in a process of its own. For each prompt it prints when the action began, and when it ended."""

import importlib
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.peers.job import new_prompt

WARM_UP_STEPS = 10


def stamp():
    print(time.monotonic(), flush=True)


def main(name, action, folder, *prompts):
    contender = importlib.import_module(f"benchmarks.peers.contenders.{name}").Contender
    # In another store, so that imports and connections are warm and the measured store is not.
    with tempfile.TemporaryDirectory() as scratch, closing(contender(Path(scratch))) as warm:
        warm.run(new_prompt(WARM_UP_STEPS))
    if action == "run":
        with closing(contender(Path(folder))) as opened:
            for prompt in prompts:
                stamp()
                opened.run(prompt)
                stamp()
        return
    [prompt] = prompts
    stamp()  # a new process has to open the store, so that counts
    with closing(contender(Path(folder))) as opened:
        if action == "wake":
            opened.wake(prompt)
        else:
            opened.fork(prompt, steps=int(prompt.split()[3]))
        stamp()


if __name__ == "__main__":
    main(*sys.argv[1:])
