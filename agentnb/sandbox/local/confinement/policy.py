"""What a box may read and write, whatever enforces it."""

import os
import site
import socket
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agentnb.sandbox.local.confinement.proxy_route import ProxyRoute

WORKER = Path(__file__).resolve().parents[2] / "worker"

# Never all of /usr or /etc: containers keep projects in /usr/src, and /etc holds credentials.
SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/share
    /usr/local/bin /usr/local/lib /usr/local/lib64 /nix/store /sys/devices/system/cpu
    /etc/alternatives /etc/fonts /etc/ld.so.cache /etc/localtime /etc/timezone /etc/matplotlibrc
    /etc/os-release /etc/debian_version /etc/mime.types /etc/apache2/mime.types /etc/httpd/conf/mime.types
    /System/Library /Library/Fonts /private/var/db/timezone /opt/homebrew/Cellar /opt/homebrew/opt /usr/local/Cellar
    /System/Volumes/Preboot/Cryptexes /Library/Apple/usr/lib /Library/Apple/usr/libexec /private/var/db/dyld
"""
PARTS_OF_A_PREFIX = "bin lib lib64 share/zoneinfo etc/fonts share/fontconfig Python Resources"


@dataclass(frozen=True)
class Policy:
    folder: Path  # the box's own. It can reach only the workspace and the scratch folder inside
    readable: list[Path]
    handover: socket.socket | None = None  # set if the box may reach the proxy

    @property
    def workspace(self) -> Path:
        return self.folder / "workspace"

    @property
    def scratch(self) -> Path:
        """The box's home and temporary folder."""
        return self.folder / "scratch"


@dataclass(frozen=True)
class Launch:
    """How to start a command under a policy, and where that command finds its two folders."""

    prefix: list[str]
    workspace: Path
    scratch: Path
    descriptors: list[int] = field(default_factory=list)  # the prefix inherits them; the caller closes them
    proxy_route: ProxyRoute | None = None
    mounted: list[str] = field(default_factory=list)  # the host's files that show in the scratch folder, relative to it


def readable_paths(shared: Iterable[str]) -> list[Path]:
    """List the system's programs, Python's installation and `shared`, by name and real path, none inside another."""
    named = {Path(os.path.abspath(path)) for path in (*SYSTEM.split(), *installation(), WORKER, *shared)}
    paths = {form for path in named if os.path.exists(path) for form in (path, path.resolve())}
    private = {Path(os.path.expanduser("~")).resolve()}
    with suppress(FileNotFoundError):
        private.add(Path.cwd())
    paths = {part for path in paths for part in around(path, private)}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def installation() -> Iterator[Path | str]:
    """Yield the parts of the Python installation.

    Never a whole prefix, which can be the notebook's folder or ~/.local.
    """
    for prefix in map(Path, {sys.base_prefix, sys.base_exec_prefix}):
        yield from (prefix / part for part in PARTS_OF_A_PREFIX.split())
    # Of a virtual environment's scripts, only Python: people export keys in `activate`.
    yield from (sys.executable, Path(sys.prefix, "pyvenv.cfg"))
    yield from (Path(sys.executable).with_name(name) for name in ("python", "python3"))
    yield from (sysconfig.get_path("stdlib"), *site.getsitepackages(), *user_site())


def user_site() -> list[str]:
    return [site.getusersitepackages()] if site.ENABLE_USER_SITE else []


def around(path: Path, private: set[Path]) -> Iterator[Path]:
    """Yield all of `path` but the private folders that lie in it."""
    if path in private:
        return
    if any(path in folder.parents for folder in private):
        for child in path.iterdir():
            yield from around(child, private)
    else:
        yield path
