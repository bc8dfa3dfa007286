import genai_prices
import pytest

from agentnb.messages import Usage
from agentnb.models import prices
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from tests.models.helpers import Chat


@pytest.mark.parametrize(
    ("model", "input_price", "output_price"),
    [
        ("claude-opus-5-6", 4, 20),
        ("claude-sonnet-5-6", 2, 10),
        ("claude-fable-5-2", 8, 40),
        ("claude-haiku-5-5", 0.1, 0.5),
    ],
)
def test_list_prices(model, input_price, output_price):
    assert prices.cost("anthropic", model, Usage(input_tokens=1000)) == pytest.approx(input_price / 1000)
    assert prices.cost("anthropic", model, Usage(output_tokens=1000)) == pytest.approx(output_price / 1000)


def test_cache_and_search_prices():
    usage = Usage(cache_read_tokens=1_000_000, cache_write_tokens=2_000_000)
    cost = prices.cost("anthropic", "claude-sonnet-5-6", usage, hour_writes=1_000_000, web_searches=3)
    assert cost == pytest.approx(2 * (0.05 + 1.25 + 2) + 0.03)


@pytest.mark.parametrize("cached", [0, 900_000])
@pytest.mark.parametrize(
    ("provider", "model"),
    [("anthropic", "claude-haiku-5-5"), ("openai", "gpt-5.4"), ("openai", "gpt-5-pro"), ("google", "claude-opus-4-6")],
)
def test_our_sum_is_the_librarys_in_every_tier(provider, model, cached):
    theirs = genai_prices.Usage(
        input_tokens=150 + cached, output_tokens=7, cache_read_tokens=cached, cache_write_tokens=50
    )
    expected = genai_prices.calc_price(theirs, model, provider_id=provider).total_price
    assert prices.cost(provider, model, Usage(100, 7, cached, 50)) == pytest.approx(float(expected))


@pytest.mark.parametrize("model", [Claude("claude-sonnet-9-9"), Claude("qwen3"), OpenAI("qwen3")], ids=repr)
def test_an_unknown_price_is_not_zero(api, model):
    api.script("Hi.")
    reply = Chat().step(model)
    assert reply.cost is None
    assert reply.usage.output_tokens > 0
