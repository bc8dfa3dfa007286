"""Reads the command line, and runs its subcommand."""

import argparse
import sys
from collections.abc import Sequence

from agentnb.cli import doctor, vault
from agentnb.errors import AgentnbError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="agentnb")
    commands = top.add_subparsers(required=True)
    checking = commands.add_parser("doctor", help="check the sandbox, keys, extension and versions; contacts nothing")
    checking.set_defaults(run=lambda options: doctor.run())
    vault.configure(commands.add_parser("vault", help="keep the credentials of agents' tools"))
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (AgentnbError, OSError) as error:
        print(f"agentnb: {error}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, EOFError):
        return 130
