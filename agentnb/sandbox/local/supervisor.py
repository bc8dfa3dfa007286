"""A script that runs between the kernel and a box, outside the confinement: supervisor.py BOX_PID PLAN_JSON.

The box is its child, and it watches the box's limits. When the box exits or passes a limit, or the kernel hangs up or
dies, it tells the kernel why, kills every process of the box and removes the box's folder. Stdin is its line to the
kernel.
"""

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False  # importing `typing` would slow the start of every box
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    import psutil

LINE = 0
READY = b"\n"
CHECK_SECONDS = 0.2
PR_SET_CHILD_SUBREAPER = 36


def main(box: int, plan: "dict[str, Any]") -> None:
    sys.path.append(plan["psutil"])
    wakeup_read, wakeup_write = os.pipe()
    os.set_blocking(wakeup_write, False)
    signal.set_wakeup_fd(wakeup_write)
    for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
        signal.signal(number, lambda *_: None)
    adopt_orphans()
    for descriptor in plan["descriptors"]:
        os.close(descriptor)
    try:
        with suppress(OSError):
            os.write(LINE, READY)
        verdict = watch(box, plan, wakeup_read)
        with suppress(OSError):
            os.write(LINE, json.dumps(verdict).encode())
    finally:
        if sys.platform != "linux":  # orphans are out of sight there, but most are still in the worker's group
            with suppress(OSError):
                os.killpg(box, signal.SIGKILL)
        kill_everything()
        remove(plan["folder"])


def adopt_orphans() -> None:
    """Make each process that detaches itself our child, so that it is still counted and killed."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def watch(box: int, plan: "dict[str, Any]", wakeup_read: int) -> str | int | None:
    """Wait for the end: the name of the limit that was passed, the box's exit status, or None if told to stop."""
    disk, check_at = disk_use(plan["folder"]), time.monotonic() + CHECK_SECONDS
    while True:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == box:
                return os.waitstatus_to_exitcode(child[1])
        ready, _, _ = select.select([LINE, wakeup_read], [], [], CHECK_SECONDS / 2)
        # A fork of the kernel can hold the line open after the kernel's death.
        if LINE in ready or os.getppid() != plan["kernel"]:
            return None
        if wakeup_read in ready and set(os.read(wakeup_read, 4096)) != {signal.SIGCHLD}:
            return None
        if time.monotonic() >= check_at:
            if limit := limit_passed(plan, next(disk)):
                return limit
            check_at = time.monotonic() + CHECK_SECONDS


def limit_passed(plan: "dict[str, Any]", on_disk: int) -> str | None:
    processes = descendants()
    if len(processes) > plan["max_processes"]:
        return "max_processes"
    # Forks share pages, which only the slower measure counts once.
    if memory(processes, exact=False) > plan["max_memory"] and memory(processes, exact=True) > plan["max_memory"]:
        return "max_memory"
    return "max_workspace" if on_disk > plan["max_workspace"] else None


def descendants() -> "list[psutil.Process]":
    import psutil

    return psutil.Process().children(recursive=True)


def memory(processes: "list[psutil.Process]", *, exact: bool) -> int:
    import psutil

    total = 0
    for process in processes:
        with suppress(psutil.Error):
            used = process.memory_info().rss
            with suppress(psutil.Error):
                used = getattr(process.memory_full_info(), "pss", used) if exact else used
            total += used
    return total


def disk_use(folder: str) -> "Iterator[int]":
    """Add up `folder` again and again, yielding the sum so far every few ms so that a large one holds nothing up."""
    while True:
        total, pause_at = 0, time.monotonic() + 0.01
        with suppress(OSError, RecursionError):
            for _, _, names, descriptor in os.fwalk(folder):  # follows no link, even one swapped in under it
                for name in names:
                    with suppress(OSError):
                        total += os.lstat(name, dir_fd=descriptor).st_size
                    if time.monotonic() > pause_at:
                        yield total
                        pause_at = time.monotonic() + 0.01
        yield total


def kill_everything() -> None:
    """Kill processes until no child is left: whatever a killed process had started becomes one."""
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for process in descendants():
                with suppress(OSError):
                    if (group := os.getpgid(process.pid)) != os.getpgrp():
                        os.killpg(group, signal.SIGKILL)  # all at once, so that it cannot fork out of reach
                    os.kill(process.pid, signal.SIGKILL)
            time.sleep(0.003)


def remove(folder: str) -> None:
    """Delete a folder. Unlike `shutil.rmtree`, this copes with any depth and with unreadable folders."""
    script = 'rm -rf -- "$1" || { chmod -R u+rwx "$1"; rm -rf -- "$1"; }'
    command = ["sh", "-c", f"exec 2>/dev/null; {script}", "sh", folder]
    os.waitpid(os.posix_spawn("/bin/sh", command, {"PATH": os.environ.get("PATH", os.defpath)}), 0)


if __name__ == "__main__":
    main(int(sys.argv[1]), json.loads(sys.argv[2]))
