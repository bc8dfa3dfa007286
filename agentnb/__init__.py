"""Resumable agents in a notebook, on an append-only event log. Start with `%load_ext agentnb`, or with `Log`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

__version__ = "0.1.0.dev0"

# Each name is imported on first use, so that loading the extension takes no time.
_HOMES = {
    "api.log": "Log",
    "api.session": "Session",
    "context.transcript": "default_context",
    "errors": """AgentnbError Conflict ContextOverflow LogError MissingKey ModelError ModelUnavailable Refusal
        SandboxError SessionBusy StreamError ToolError UsageError""",
    "events": "Event",
    "experiments.comparison": "compare",
    "formats.telemetry": "OpenTelemetry",
    "harness.agent": "Agent",
    "harness.run": "Run",
    "messages": "Usage",
    "models.claude.model": "Claude",
    "models.human": "HumanModel",
    "models.openai.model": "OpenAI",
    "models.protocol": "Model Reply Request",
    "models.registry": "model",
    "models.scripted": "ScriptedModel",
    "sandbox.grants": "Git Network",
    "sandbox.local": "LocalSandbox",
    "sandbox.protocol": "Box Execution PulledFile Sandbox Snapshot",
    "sharing.connections.servers": "Server",
    "support.runtime": "close",
    "tools.function": "tool",
    "tools.mcp": "MCP",
    "tools.memory": "Memory",
    "tools.protocol": "ToolCall current_call",
    "tools.search": "ToolSearch",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'agentnb' has no attribute {name!r}")
    return getattr(importlib.import_module(f"agentnb.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: "InteractiveShell") -> None:
    importlib.import_module("agentnb.notebook.magics").install(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    importlib.import_module("agentnb.notebook.magics").uninstall(shell)
