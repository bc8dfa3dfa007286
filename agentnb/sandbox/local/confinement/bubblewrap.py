"""Linux namespaces: the box sees a file system, processes and a network of its own."""

import shutil
from pathlib import Path

from agentnb.errors import SandboxError
from agentnb.sandbox.local.confinement import seccomp
from agentnb.sandbox.local.confinement.policy import Launch, Policy
from agentnb.sandbox.local.confinement.proxy_route import ProxyRoute

# The same in every box, so that an absolute path in a variable still holds after a restore.
WORKSPACE = Path("/agentnb-workspace")
SCRATCH = Path("/tmp")
TEMPORARY = SCRATCH, Path("/dev/shm")


def prepare(policy: Policy) -> Launch:
    if not (bwrap := shutil.which("bwrap")):
        raise SandboxError("bwrap is not installed")
    # The parent is the supervisor, which has one thread, so the box does not die with the thread that asked for it.
    command = [bwrap, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--hostname", "sandbox"]
    command += ["--proc", "/proc", "--dev", "/dev", "--bind", str(policy.workspace), str(WORKSPACE)]
    command += [word for top in TEMPORARY for word in ("--bind", str(policy.scratch), str(top))]
    for path in policy.readable:
        command += ["--symlink" if path.is_symlink() else "--ro-bind", str(path.resolve()), str(path)]
    command += ["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]
    proxy_route = ProxyRoute("own network") if policy.handover else None
    program = seccomp.open_program([*(seccomp.ONLY_TCP if proxy_route else [seccomp.NO_SOCKETS]), *seccomp.EVERY_BOX])
    mounted = [str(path.relative_to(top)) for path in policy.readable for top in TEMPORARY if top in path.parents]
    return Launch([*command, "--seccomp", str(program), "--"], WORKSPACE, SCRATCH, [program], proxy_route, mounted)
