"""No confinement, by the user's explicit choice."""

from agentnb.sandbox.local.confinement.policy import Launch, Policy
from agentnb.sandbox.local.confinement.proxy_route import ProxyRoute


def prepare(policy: Policy) -> Launch:
    proxy_route = ProxyRoute.shared(policy.handover) if policy.handover else None
    return Launch([], policy.workspace, policy.scratch, proxy_route=proxy_route)
