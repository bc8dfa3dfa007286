"""Which models the conversations are held with."""

import os

ENVIRONMENT = dict(os.environ)  # before any test hides the keys
IS_LIVE = "LIVE_MODELS" in ENVIRONMENT
WINDOW = 2048

# Each provider's cheapest model that thinks, with what turns its thinking on.
LIVE = {
    "claude-haiku-4-5": ("ANTHROPIC_API_KEY", {"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}),
    "openai:gpt-5.4-nano": ("OPENAI_API_KEY", {"effort": "low"}),
    "openai-chat:gpt-5-nano": ("OPENAI_API_KEY", {"effort": "low"}),
    "google:gemini-3-flash-preview": ("GOOGLE_API_KEY GEMINI_API_KEY", {"effort": "low"}),
    "openrouter:openai/gpt-5-nano": ("OPENROUTER_API_KEY", {"effort": "low"}),
}


def chosen():
    """The options of each model, by its name."""
    if not IS_LIVE:
        return {name: {"max_tokens": 40} for name in ("granite", "openai:granite", "openai-chat:granite")}
    with_keys = [name for name, (keys, _) in LIVE.items() if any(map(ENVIRONMENT.get, keys.split()))]
    names = ENVIRONMENT["LIVE_MODELS"].split() or with_keys
    assert names, f"No key is set. Set one of {', '.join(sorted({keys.split()[0] for keys, _ in LIVE.values()}))}."
    return {name: {"max_tokens": 2000, **LIVE.get(name, (None, {}))[1]} for name in names}
