"""Shell commands. Each starts anew in the workspace, and prints where the worker does."""

import signal
import subprocess

from .wire import reason

# The script arrives on stdin, since an argument's length is limited. It then runs as if given to `bash -c`.
RUN_STDIN = 'IFS= read -r -d "" BASH_EXECUTION_STRING; exec </dev/null; eval "$BASH_EXECUTION_STRING"'


def run(script: str, workspace: str) -> str | None:
    """Run a shell command, and return what went wrong, if anything."""
    if "\0" in script:
        return "A shell command cannot hold a NUL character."
    try:
        # In a group of its own, so that `kill 0` spares the worker.
        command = ["bash", "-c", RUN_STDIN]
        status = subprocess.run(
            command, input=script.encode(errors="replace"), cwd=workspace, process_group=0
        ).returncode
    except OSError as error:
        return reason(error)
    if status < 0:
        return f"The command was killed: {signal.strsignal(-status)}."
    return f"The command ended with exit status {status}." if status else None
