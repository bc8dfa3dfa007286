"""The providers, and which of them a model's name means."""

from collections.abc import Callable
from typing import NamedTuple

from agentnb.errors import UsageError
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from agentnb.models.protocol import Model


class Provider(NamedTuple):
    name: str  # in price lists and telemetry
    make: Callable[[str], Model]  # given the whole name


PROVIDERS = {"openai": Provider("openai", OpenAI)}  # by the prefix of a model's name
ANTHROPIC = Provider("anthropic", Claude)


def provider_of(model: str) -> tuple[Provider, str]:
    """Find the provider of a model, and what it calls that model."""
    prefix, _, name = model.partition(":")
    return (PROVIDERS[prefix], name) if prefix in PROVIDERS and ":" in model else (ANTHROPIC, model)


def resolve(spec: str | Model) -> Model:
    """Make the model that `spec` names. It reads no environment: a name that nothing serves fails at `check`."""
    if isinstance(spec, str):
        return provider_of(spec)[0].make(spec)
    if isinstance(spec, type) or not isinstance(spec, Model):
        raise UsageError(f'A model is a name such as "claude-sonnet-5-6", or an object such as nb.Claude(): {spec!r}')
    return spec
