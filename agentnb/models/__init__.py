"""Models, each behind the `Model` protocol. An SDK is imported only when its first request is near."""

from agentnb.errors import UsageError
from agentnb.models.claude import Claude
from agentnb.models.openai import OpenAI
from agentnb.models.protocol import Model, OnDelta, Reply, Request
from agentnb.models.scripted import ScriptedModel

__all__ = ["Claude", "Model", "OnDelta", "OpenAI", "Reply", "Request", "ScriptedModel", "resolve"]


def resolve(spec: str | Model) -> Model:
    """The model that `spec` names. It reads no environment: a name that nothing serves fails at `check`."""
    if isinstance(spec, str):
        return OpenAI(spec) if spec.startswith(OpenAI.prefix) else Claude(spec)
    if isinstance(spec, type) or not isinstance(spec, Model):
        raise UsageError(f'A model is a name such as "claude-sonnet-5-6", or an object such as nb.Claude(): {spec!r}')
    return spec
