"""The providers that go through the adapter, and the variables that set them up. It imports no library."""

import os

NAMES = frozenset(
    [
        "alibaba",
        "azure",
        "bedrock",
        "bedrock-mantle",
        "cerebras",
        "cloudflare",
        "cohere",
        "crusoe",
        "deepseek",
        "fireworks",
        "github",
        "github-copilot",
        "google",
        "google-cloud",
        "groq",
        "heroku",
        "huggingface",
        "litellm",
        "meta",
        "mistral",
        "moonshotai",
        "nebius",
        "ollama",
        "openai-chat",
        "openrouter",
        "ovhcloud",
        "sambanova",
        "snowflake",
        "together",
        "vercel",
        "vllm",
        "xai",
        "zai",
    ]
)
SELLERS = {"openai-chat": "openai", "google-cloud": "google", "bedrock": "aws", "xai": "x-ai"}
URL_VARIABLES = {"google": "GOOGLE_GEMINI_BASE_URL"}


def is_provider(prefix: str) -> bool:
    return prefix in NAMES or prefix.startswith("gateway/")


def seller(provider: str) -> str:
    """Name a provider as price lists do."""
    return SELLERS.get(provider, provider)


def key_variables(provider: str) -> list[str]:
    return [f"{_stem(provider)}_API_KEY", *(["GEMINI_API_KEY"] if provider == "google" else [])]


def url_variable(provider: str) -> str:
    return URL_VARIABLES.get(provider, f"{_stem(provider)}_BASE_URL")


def base_url(provider: str) -> str | None:
    """Find the address that the environment gives. Ollama's is its usual one, unless a variable says otherwise."""
    url = os.environ.get(url_variable(provider), "").rstrip("/")
    if url or provider != "ollama":
        return url or None
    scheme, _, host = os.environ.get("OLLAMA_HOST", "").rstrip("/").rpartition("://")
    port = "" if scheme or ":" in host.rpartition("]")[2] else ":11434"
    return f"{scheme or 'http'}://{host or '127.0.0.1'}{port}/v1"


def _stem(provider: str) -> str:
    return provider.removesuffix("-chat").upper().replace("-", "_")
