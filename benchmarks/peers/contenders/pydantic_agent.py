from pydantic_ai import Agent, UsageLimits

from benchmarks.peers.contenders import bare_sdk
from benchmarks.peers.job import MAX_TOKENS, MODEL, read_page

AGENT = Agent(f"anthropic:{MODEL}", tools=[read_page], model_settings={"max_tokens": MAX_TOKENS})


class Contender(bare_sdk.Contender):
    def run(self, prompt):
        AGENT.run_sync(prompt, usage_limits=UsageLimits(request_limit=None))
