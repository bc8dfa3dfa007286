"""Landlock, seccomp and no capabilities: needs no install and no user namespaces."""

import ctypes
import errno
import os
import socket
import struct
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from agentnb.errors import SandboxError
from agentnb.sandbox.local.confinement import seccomp
from agentnb.sandbox.local.confinement.policy import Launch, Policy
from agentnb.sandbox.local.confinement.proxy_route import ProxyRoute
from agentnb.sandbox.local.confinement.seccomp import Intercept, Refuse

CREATE_RULESET, ADD_RULE = 444, 445
ASK_VERSION, PATH_BENEATH = 1, 1
EXECUTE, WRITE_FILE, READ_FILE, READ_FOLDER, TRUNCATE = 1, 2, 4, 8, 1 << 14
SCOPE_SOCKETS_AND_SIGNALS = 3
RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}  # how many rights over files each version knows

DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
CGROUP_LIMITS = ["cpu.max", "memory.max", "cpu.cfs_quota_us", "cpu.cfs_period_us", "memory.limit_in_bytes"]

F_SETOWN, F_SETOWN_EX, FIOSETOWN, SIOCSPGRP = 8, 15, 0x8901, 0x8902
MSG_FASTOPEN = 0x20000000
FILE_SYSTEM_IOCTLS = [ord("f") << 8, ord("X") << 8]

# What Landlock leaves open, and namespaces would have closed.
GAPS = [
    # A filter cannot tell which file these name. They do nothing yet succeed, or `cp -p` and `shutil.copy` would fail.
    Refuse("chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat", 0),
    Refuse("setxattr lsetxattr fsetxattr setxattrat getxattr lgetxattr getxattrat", errno.ENOTSUP),
    Refuse("removexattr lremovexattr fremovexattr removexattrat file_setattr", errno.ENOTSUP),
    *(Refuse("ioctl", errno.ENOTTY, argument=1, mask=0xFF00, when=family) for family in FILE_SYSTEM_IOCTLS),
    Refuse("inotify_add_watch fanotify_init"),
    Refuse("shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"),
    Refuse("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler", argument=0, unless=0),
    Refuse("setpriority ioprio_set"),
]
# Landlock's own rules name a port but not a host, so a box with grants neither makes nor aims a socket itself.
THROUGH_THE_PROXY = [
    *seccomp.ONLY_TCP,
    Intercept("socket connect"),
    Refuse("bind listen"),
    *(  # this flag connects as it sends
        Refuse(call, argument=flags, mask=MSG_FASTOPEN, when=MSG_FASTOPEN)
        for call, flags in [("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)]
    ),
    Refuse("setsockopt", 0, argument=1, when=socket.IPPROTO_IP),  # such as a route of its own choosing
    Refuse("seccomp"),  # or it could answer its own calls once the proxy has gone
]
GAPS_BEFORE_VERSION = {
    3: [
        Refuse("truncate"),
        Refuse("openat2", errno.ENOSYS),
        *(
            Refuse(call, argument=flags, mask=os.O_TRUNC | os.O_ACCMODE, when=os.O_TRUNC | not_for_writing)
            for call, flags in [("open", 1), ("openat", 2)]
            for not_for_writing in (os.O_RDONLY, os.O_ACCMODE)
        ),
    ],
    6: [
        Refuse("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal"),
        *(Refuse("fcntl", argument=1, when=command) for command in (F_SETOWN, F_SETOWN_EX)),
        *(Refuse("ioctl", argument=1, when=command) for command in (FIOSETOWN, SIOCSPGRP)),
    ],
}


def prepare(policy: Policy) -> Launch:
    version = kernel_version()
    older_gaps = [rule for closed_in, rules in GAPS_BEFORE_VERSION.items() if version < closed_in for rule in rules]
    with ExitStack() as on_failure:
        sockets = THROUGH_THE_PROXY if policy.handover else [seccomp.NO_SOCKETS]
        program = seccomp.open_program([*sockets, *seccomp.EVERY_BOX, *GAPS, *older_gaps])
        on_failure.callback(os.close, program)
        every_right = (1 << RIGHTS_BY_VERSION[min(version, max(RIGHTS_BY_VERSION))]) - 1
        attributes = struct.pack("QQQ", every_right, 0, SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
        ruleset = system_call(CREATE_RULESET, attributes, len(attributes), 0)
        on_failure.callback(os.close, ruleset)
        for path in [*map(str, policy.readable), *machine_facts()]:
            grant(ruleset, path, EXECUTE | READ_FILE | (READ_FOLDER if os.path.isdir(path) else 0))
        for path in DEVICES:
            grant(ruleset, path, (READ_FILE | WRITE_FILE | TRUNCATE) & every_right)
        for folder in policy.workspace, policy.scratch:
            grant(ruleset, folder, every_right)
        on_failure.pop_all()
    enter = [sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock_entry.py")), str(ruleset), str(program)]
    enter.append(str(policy.handover.fileno() if policy.handover else -1))
    proxy_route = ProxyRoute("intercepted") if policy.handover else None
    return Launch(enter, policy.workspace, policy.scratch, [ruleset, program], proxy_route)


def machine_facts() -> list[str]:
    """Return the files by which libraries size their pools.

    Never /proc itself, which holds the kernel's environment.
    """
    groups = {""}
    with suppress(OSError):
        groups.update(line.split(":", 2)[2] for line in Path("/proc/self/cgroup").read_text().splitlines())
    folders = [f"/sys/fs/cgroup{controller}{group}" for controller in ("", "/cpu", "/memory") for group in groups]
    return ["/proc/cpuinfo", "/proc/meminfo", *(f"{folder}/{name}" for folder in folders for name in CGROUP_LIMITS)]


def kernel_version() -> int:
    """Return the version of Landlock that this kernel has."""
    if sys.platform != "linux":
        raise SandboxError("it needs Linux")
    return system_call(CREATE_RULESET, None, 0, ASK_VERSION)


def grant(ruleset: int, path: Path | str, rights: int) -> None:
    """Add a path to the ruleset.

    A link grants nothing: where it leads is in the policy by itself, or is not meant to be.
    """
    if sys.platform == "linux" and os.path.exists(path) and not os.path.islink(path):
        descriptor = os.open(path, os.O_PATH)
        try:
            system_call(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        finally:
            os.close(descriptor)


def system_call(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise SandboxError(f"this kernel does not offer Landlock ({os.strerror(ctypes.get_errno())})")
    return result
