"""How `@variable` and `@path` become a summary for the model, a fingerprint for replay and a parcel for the sandbox."""

from agentnb.sharing.code_fingerprints import code_fingerprint
from agentnb.sharing.fingerprints import fingerprint
from agentnb.sharing.mentions import Mentioned, resolve
from agentnb.sharing.offer import Offer
from agentnb.sharing.paths import offer_path
from agentnb.sharing.variables import offer_variable

__all__ = ["Mentioned", "Offer", "code_fingerprint", "fingerprint", "offer_path", "offer_variable", "resolve"]
