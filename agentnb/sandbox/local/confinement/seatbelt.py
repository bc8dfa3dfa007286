"""Confines a box with macOS's Seatbelt. It has never been run on a Mac: the self-test decides whether it is used."""

import os

from agentnb.errors import SandboxError
from agentnb.sandbox.local.confinement.policy import Launch, Policy
from agentnb.sandbox.local.confinement.proxy_route import ProxyRoute

SANDBOX_EXEC = "/usr/bin/sandbox-exec"

# Where two rules match, the later one wins.
BASE_PROFILE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal (target same-sandbox))

; Another process's environment is open through either of two checks, so both are closed: process information,
; which the default does not cover, and the sysctl kern.procargs2, which is why the sysctls are listed.
(deny process-info*)
(allow process-info* (target self))
(allow process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.maxproc" "kern.secure_kernel"
    "kern.sysv.semmns" "kern.usrstack64" "kern.version" "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"))

; The user database, for pwd and so for Path.home().
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))

; The whole machine shares these names, so only those of multiprocessing, joblib and OpenMP are allowed.
(allow ipc-posix-sem (ipc-posix-name-prefix "/mp-") (ipc-posix-name-prefix "/loky-"))
(allow ipc-posix-shm (ipc-posix-name-prefix "/__KMP_REGISTERED_LIB_"))

(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/private/var/select/sh"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-read* file-write* file-map-executable (subpath (param "WORKSPACE")) (subpath (param "SCRATCH")))
"""


def prepare(policy: Policy) -> Launch:
    if not os.path.exists(SANDBOX_EXEC):
        raise SandboxError("it needs macOS")
    # Paths go in as parameters, so that no name can be read as part of the profile.
    readable = {f"READ{number}": path for number, path in enumerate(policy.readable)}
    profile = BASE_PROFILE + "".join(
        f'(allow file-read* file-map-executable (subpath (param "{name}")))\n' for name in readable
    )
    if proxy_route := ProxyRoute.shared(policy.handover) if policy.handover else None:
        profile += f'(allow network-outbound (remote tcp "localhost:{proxy_route.port}"))\n'
    parameters = {"WORKSPACE": policy.workspace, "SCRATCH": policy.scratch, **readable}
    definitions = [f"-D{name}={path}" for name, path in parameters.items()]
    return Launch([SANDBOX_EXEC, "-p", profile, *definitions, "--"], policy.workspace, policy.scratch, [], proxy_route)
