"""A script that confines itself and then becomes a command: landlock_entry.py RULESET_FD SECCOMP_FD COMMAND…"""

import ctypes
import os
import struct
import sys

PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 22, 38
SIGKILL, SECCOMP_MODE_FILTER, CAPABILITY_VERSION = 9, 2, 0x20080522
ADD_RULE, RESTRICT_SELF, PATH_BENEATH, READ_FILE = 445, 446, 1, 4


class Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def call(function: str, *arguments: object) -> None:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*words) != 0:
        sys.exit(f"{function}({arguments[0]}) failed: {os.strerror(ctypes.get_errno())}")


def grant_own_facts(ruleset: int) -> None:
    """Libraries read these about their own process. Only the process itself can name them before it is confined."""
    for path in (f"/proc/self/{name}" for name in ("cgroup", "maps", "stat", "statm", "status")):
        if os.path.exists(path):
            descriptor = os.open(path, os.O_RDONLY)
            os.set_inheritable(descriptor, True)  # a rule for a file in /proc holds only while the file is in use
            call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", READ_FILE, descriptor), 0)


def main(ruleset: int, seccomp: int, command: list[str]) -> None:
    with open(seccomp, "rb") as pipe:
        code = pipe.read()
    grant_own_facts(ruleset)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)  # which also keeps root from regaining capabilities at exec
    call("capset", (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    call("prctl", PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)
    call("syscall", RESTRICT_SELF, ruleset, 0)
    call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.byref(Program(len(code) // 8, code)), 0, 0)
    os.close(ruleset)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
