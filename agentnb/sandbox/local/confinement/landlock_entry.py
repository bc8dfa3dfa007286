"""A script that confines itself and becomes a command: landlock_entry.py RULESET_FD SECCOMP_FD HANDOVER_FD COMMAND…"""

import ctypes
import os
import struct
import sys

PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 22, 38
SIGKILL, SECCOMP_MODE_FILTER, CAPABILITY_VERSION = 9, 2, 0x20080522
ADD_RULE, RESTRICT_SELF, PATH_BENEATH, READ_FILE = 445, 446, 1, 4
SECCOMP, SET_MODE_FILTER, NEW_LISTENER = {"x86_64": 317, "aarch64": 277}, 1, 8


class Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def call(function: str, *arguments: object) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        sys.exit(f"{function}({arguments[0]}) failed: {os.strerror(ctypes.get_errno())}")
    return result


def grant_own_facts(ruleset: int) -> None:
    """Allow the files in /proc that libraries read about their own process. Only the process itself can name them."""
    for path in (f"/proc/self/{name}" for name in ("cgroup", "maps", "stat", "statm", "status")):
        if os.path.exists(path):
            descriptor = os.open(path, os.O_RDONLY)
            os.set_inheritable(descriptor, True)  # a rule for a file in /proc holds only while the file is in use
            call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", READ_FILE, descriptor), 0)


def filter_and_hand_over(program: object, handover: int) -> None:
    """Install the seccomp filter, and send the proxy the descriptor for intercepted calls. Ours closes at exec."""
    import socket

    listener = call("syscall", SECCOMP[os.uname().machine], SET_MODE_FILTER, NEW_LISTENER, program)
    with socket.socket(fileno=handover) as line:
        socket.send_fds(line, [b"."], [listener])


def main(ruleset: int, seccomp: int, handover: int, command: list[str]) -> None:
    with open(seccomp, "rb") as pipe:
        code = pipe.read()
    grant_own_facts(ruleset)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)  # which also keeps root from regaining capabilities at exec
    call("capset", (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    call("prctl", PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)
    call("syscall", RESTRICT_SELF, ruleset, 0)
    program = ctypes.byref(Program(len(code) // 8, code))
    if handover < 0:
        call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0)
    else:
        filter_and_hand_over(program, handover)
    os.close(ruleset)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
