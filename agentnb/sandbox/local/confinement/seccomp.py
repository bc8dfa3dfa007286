"""System-call filters, assembled as classic BPF so that they need no library."""

import errno
import os
import platform
import socket
import struct
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from agentnb.errors import SandboxError

# For each machine: its AUDIT_ARCH value, and its column in NUMBERS.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
NEWEST_KNOWN_CALL = 469

# fmt: off
NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bpf": (321, 280), "chmod": (90, None), "chown": (92, None), "clone": (56, 220),
    "clone3": (435, 435), "fanotify_init": (300, 262), "fchmod": (91, 52), "fchmodat": (268, 53),
    "fchmodat2": (452, 452), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25), "file_setattr": (469, 469),
    "fremovexattr": (199, 16), "fsetxattr": (190, 7), "futimesat": (261, None), "getxattr": (191, 8),
    "getxattrat": (464, 464), "inotify_add_watch": (254, 27), "io_uring_setup": (425, 425), "ioctl": (16, 29),
    "ioprio_set": (251, 30), "keyctl": (250, 219), "kill": (62, 129), "lchown": (94, None), "lgetxattr": (192, 9),
    "lremovexattr": (198, 15), "lsetxattr": (189, 6), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "msgctl": (71, 187), "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189), "open": (2, None),
    "openat": (257, 56), "openat2": (437, 437), "perf_event_open": (298, 241), "pidfd_send_signal": (424, 424),
    "prlimit64": (302, 261), "process_vm_readv": (310, 270), "process_vm_writev": (311, 271), "ptrace": (101, 117),
    "removexattr": (197, 14), "removexattrat": (466, 466), "request_key": (249, 218), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "sched_setaffinity": (203, 122), "sched_setattr": (314, 274),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "semctl": (66, 191), "semget": (64, 190),
    "semop": (65, 193), "semtimedop": (220, 192), "setns": (308, 268), "setpriority": (141, 140), "setxattr": (188, 5),
    "setxattrat": (463, 463), "shmat": (30, 196), "shmctl": (31, 195), "shmget": (29, 194), "socket": (41, 198),
    "socketpair": (53, 199), "syslog": (103, 116), "tgkill": (234, 131), "tkill": (200, 130), "truncate": (76, 45),
    "unshare": (272, 97), "userfaultfd": (323, 282), "utime": (132, None), "utimensat": (280, 88),
    "utimes": (235, None), "connect": (42, 203), "seccomp": (317, 277), "setsockopt": (54, 208),
    "bind": (49, 200), "listen": (50, 201), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
}
# fmt: on

LOAD, AND, JUMP_IF_EQUAL, JUMP_IF_GREATER, RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
ALLOW, NOTIFY, FAIL, KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
CALL_AT, MACHINE_AT, ARGUMENTS_AT = 0, 4, 16
CLONE_NEWUSER = 0x10000000

Instruction = tuple[int, int, int, int]  # operation, jump if true, jump if false, operand


@dataclass(frozen=True)
class Refuse:
    """Answer `calls` with `error` instead of making them: always, or when one argument does or doesn't have a value."""

    calls: str
    error: int = errno.EPERM
    argument: int | None = None
    mask: int = 0xFFFFFFFF
    when: int | None = None
    unless: int = 0

    def instructions(self, number: int) -> list[Instruction]:
        body = [(RETURN, 0, 0, FAIL | self.error)]
        if self.argument is not None:
            test = (JUMP_IF_EQUAL, 1, 0, self.unless) if self.when is None else (JUMP_IF_EQUAL, 0, 1, self.when)
            body = [(LOAD, 0, 0, ARGUMENTS_AT + 8 * self.argument), (AND, 0, 0, self.mask), test, *body]
        return [(LOAD, 0, 0, CALL_AT), (JUMP_IF_EQUAL, 0, len(body), number), *body]


class Intercept(Refuse):
    """Have the process that holds the filter's listener answer `calls`. They fail if there is none."""

    def instructions(self, number: int) -> list[Instruction]:
        return [*super().instructions(number)[:-1], (RETURN, 0, 0, NOTIFY)]


NO_SOCKETS = Refuse("socket")
ONLY_TCP = [
    Refuse("socket", errno.EAFNOSUPPORT, argument=0, unless=socket.AF_INET),
    Refuse("socket", argument=1, mask=0xF, unless=socket.SOCK_STREAM),
]
EVERY_BOX = [
    Refuse("io_uring_setup"),
    # asyncio needs a connected pair. A datagram pair could be pointed at another socket.
    Refuse("socketpair", argument=0, unless=socket.AF_UNIX),
    Refuse("socketpair", argument=1, mask=0xF, unless=socket.SOCK_STREAM),
    Refuse("add_key keyctl request_key syslog ptrace process_vm_readv process_vm_writev"),
    Refuse("bpf perf_event_open userfaultfd setns unshare"),
    Refuse("clone", argument=0, mask=CLONE_NEWUSER, when=CLONE_NEWUSER),
    Refuse("clone3", errno.ENOSYS),  # a filter cannot see its flags; the C library falls back to clone
]


def program(rules: Iterable[Refuse]) -> bytes:
    if platform.machine() not in MACHINES or sys.maxsize < 2**32:
        raise SandboxError(f"there is a system-call filter only for 64-bit {' and '.join(MACHINES)}")
    machine, column = MACHINES[platform.machine()]
    code = [(LOAD, 0, 0, MACHINE_AT), (JUMP_IF_EQUAL, 1, 0, machine), (RETURN, 0, 0, KILL)]
    code += [(LOAD, 0, 0, CALL_AT), (JUMP_IF_GREATER, 0, 1, NEWEST_KNOWN_CALL), (RETURN, 0, 0, FAIL | errno.ENOSYS)]
    for rule in rules:
        for call in rule.calls.split():
            if (number := NUMBERS[call][column]) is not None:
                code += rule.instructions(number)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*code, (RETURN, 0, 0, ALLOW)])


def open_program(rules: Iterable[Refuse]) -> int:
    """Return a descriptor to read the program from."""
    code = program(rules)
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(code)
    return reader
