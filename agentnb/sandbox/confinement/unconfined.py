"""No confinement, by the user's explicit choice."""

from agentnb.sandbox.confinement.doorway import Doorway
from agentnb.sandbox.confinement.policy import Launch, Policy


def prepare(policy: Policy) -> Launch:
    doorway = Doorway.shared(policy.handover) if policy.handover else None
    return Launch([], policy.workspace, policy.scratch, doorway=doorway)
