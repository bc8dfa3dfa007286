"""The way out of a network that has a proxy of its own."""

import functools
import urllib.request

from agentnb.vault.hosts import Origin


@functools.cache
def outer_proxy(origin: Origin) -> str | None:
    """Return the proxy that `https_proxy` and the like name.

    The libraries' own switch for that would also send passwords from ~/.netrc.
    """
    if origin.is_loopback or urllib.request.proxy_bypass(origin.name):
        return None
    return urllib.request.getproxies().get(origin.scheme)
