"""The work that every contender is given."""

import os
import random

MODEL = "claude-sonnet-5-6"
MAX_TOKENS = 4096
PAGE_BYTES = 1000


def read_page(number: int) -> str:
    """Read one page of the report."""
    # Each page differs, so that no store wins by compressing repeats.
    return random.Random(number).randbytes(PAGE_BYTES // 2).hex()


def new_prompt(steps: int) -> str:
    """It tells the API when to stop, and names the run."""
    return f"Job {os.urandom(4).hex()} takes {steps} steps."
