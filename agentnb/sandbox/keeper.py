"""A script that runs between the kernel and a box, outside the confinement, and outlives neither.

It starts the box and watches its limits. When the box exits or passes a limit, or the kernel hangs up or dies, it
kills every process of the box, tells the kernel why, and removes the box's folder. Its stdin is the line to the kernel.
"""

import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False  # importing `typing` would slow the start of every box
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, NoReturn

    import psutil

LINE = 0
PATROL_SECONDS = 0.2
PR_SET_CHILD_SUBREAPER = 36


def main(plan: "dict[str, Any]") -> None:
    sys.path.append(plan["psutil"])
    alarm, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.set_wakeup_fd(bell)
    for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
        signal.signal(number, lambda *_: None)
    adopt_orphans()
    box = os.fork() or become_box(plan)
    for descriptor in plan["descriptors"]:
        os.close(descriptor)
    try:
        verdict = watch(box, plan, alarm)
        with suppress(OSError):
            os.write(LINE, json.dumps(verdict).encode())
    finally:
        kill_everything(box)
        remove(plan["folder"])


def adopt_orphans() -> None:
    """A process that detaches itself becomes our child, so it is still counted and killed."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def become_box(plan: "dict[str, Any]") -> "NoReturn":
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), LINE)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # the user's own limit is lower
            resource.setrlimit(resource.RLIMIT_FSIZE, (plan["max_workspace"] + 1,) * 2)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when the machine runs out of memory, lose the box and not the kernel
        os.execve(plan["command"][0], plan["command"], plan["environment"])
    except OSError as error:
        print(f"{plan['command'][0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def watch(box: int, plan: "dict[str, Any]", alarm: int) -> str | int | None:
    """Wait for the end: the name of the limit that was passed, the box's exit status, or None if told to stop."""
    disk, patrol_at = disk_use(plan["folder"]), time.monotonic() + PATROL_SECONDS
    while True:
        ready, _, _ = select.select([LINE, alarm], [], [], PATROL_SECONDS / 2)
        # A fork of the kernel can hold the line open after the kernel's death.
        if LINE in ready or os.getppid() != plan["kernel"]:
            return None
        if alarm in ready and set(os.read(alarm, 4096)) != {signal.SIGCHLD}:
            return None
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == box:
                return os.waitstatus_to_exitcode(child[1])
        if time.monotonic() >= patrol_at:
            if limit := limit_passed(plan, next(disk)):
                return limit
            patrol_at = time.monotonic() + PATROL_SECONDS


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


def kill_everything(box: int) -> None:
    victims = [box]
    while True:
        for pid in victims:
            with suppress(OSError):
                if (group := box if pid == box else os.getpgid(pid)) != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)  # a whole group at once, so that it cannot fork out of reach
        time.sleep(0.003)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        victims = [process.pid for process in descendants()]


def remove(folder: str) -> None:
    """Unlike `shutil.rmtree`, these cope with any depth and with folders that were made unreadable."""
    script = 'rm -rf -- "$1" || { chmod -R u+rwx "$1"; rm -rf -- "$1"; }'
    command = ["sh", "-c", f"exec 2>/dev/null; {script}", "sh", folder]
    os.waitpid(os.posix_spawn("/bin/sh", command, {"PATH": os.environ.get("PATH", os.defpath)}), 0)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
