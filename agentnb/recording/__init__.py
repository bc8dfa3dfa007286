"""Records the requests that other frameworks make through the anthropic and openai SDKs, and replays them."""
