"""Keeps this process and its children from sending anything anywhere but to the loopback API."""

import os

THEIR_SETTINGS = ("ANTHROPIC", "AGENTNB", "DBOS", "LANGCHAIN", "LANGGRAPH", "LANGSMITH", "LOGFIRE", "OTEL", "PYDANTIC")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def aim_only_at(url):
    for variable in [name for name in os.environ if name.startswith(THEIR_SETTINGS) or name.upper().endswith("_PROXY")]:
        del os.environ[variable]
    os.environ.update(NO_TELEMETRY, ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="dummy-key-for-the-benchmark")
