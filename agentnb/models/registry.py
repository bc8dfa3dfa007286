"""The providers, and which of them a model's name means."""

import inspect
import re
from typing import Any, NamedTuple

from agentnb.errors import UsageError, require
from agentnb.models.adapter import providers
from agentnb.models.adapter.model import Adapter
from agentnb.models.claude.model import Claude, has_compatible_server
from agentnb.models.hosted import HostedModel
from agentnb.models.openai.model import OpenAI
from agentnb.models.protocol import Model


class Provider(NamedTuple):
    name: str  # in price lists and telemetry
    kind: type[HostedModel]
    prefix: str  # of the name that `kind` is given


ANTHROPIC, OPENAI = Provider("anthropic", Claude, ""), Provider("openai", OpenAI, "openai:")
PROVIDERS = {"anthropic": ANTHROPIC, "openai": OPENAI, "openai-responses": OPENAI}  # besides the adapter's
MAKERS = {"openai": re.compile(r"gpt-\d|o\d(-|$)"), "google": re.compile("gemini-")}
# What follows the colon in a local server's names, such as "mistral:7b".
TAG = re.compile(r"(latest|instruct|text|v?\d[\w.-]*)")


def provider_of(model: str) -> tuple[Provider, str]:
    """Find the provider of a model, and what it calls that model."""
    prefix, colon, name = model.partition(":")
    if colon and prefix in PROVIDERS:
        return PROVIDERS[prefix], name
    if colon and providers.is_provider(prefix) and not (prefix == "mistral" and TAG.fullmatch(name)):
        return Provider(providers.seller(prefix), Adapter, f"{prefix}:"), name
    maker = next((maker for maker, pattern in MAKERS.items() if pattern.match(model)), None)
    return provider_of(f"{maker}:{model}") if maker and not has_compatible_server() else (ANTHROPIC, model)


def model(name: str, **options: Any) -> Model:
    """Make the model that a name means, with options. See `HostedModel` for those that every provider takes."""
    require(name, str, "A model's name is text")
    provider, own_name = provider_of(name)
    if options:
        signatures = (inspect.signature(kind).parameters for kind in (HostedModel, provider.kind))
        known = {option for signature in signatures for option in signature} - {"name", "options"}
        if unknown := options.keys() - known:
            raise UsageError(f"{name} has no option {min(unknown)}=. It has {', '.join(sorted(known))}.")
    return provider.kind(provider.prefix + own_name, **options)


def resolve(spec: str | Model) -> Model:
    """Make the model that `spec` names. A name that nothing serves fails later, at `check`."""
    if isinstance(spec, str):
        return model(spec)
    if isinstance(spec, type) or not isinstance(spec, Model):
        raise UsageError(f'A model is a name such as "claude-sonnet-5-6", or an object such as nb.Claude(): {spec!r}')
    return spec
