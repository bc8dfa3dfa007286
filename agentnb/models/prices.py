"""Prices and context windows, from the data that ships with genai-prices."""

import math
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING

from agentnb.errors import UsageError
from agentnb.messages import Json, Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def cost(provider: str, model: str, usage: Usage, *, hour_writes: int = 0, web_searches: int = 0) -> float | None:
    """Dollars, or None if the price is unknown. `hour_writes` are those of the cache writes that last an hour.

    `calc_price` validates its tables at every call, which would take a tenth of a step. So it runs once a day.
    """
    from genai_prices.types import calc_unit_price

    listing = _listing(provider, model, date.today())
    if listing is None or (price := listing.model_price).input_mtok is None:
        return None
    million = 1_000_000
    charges = [
        (price.input_mtok, usage.input_tokens, million),
        (price.output_mtok, usage.output_tokens, million),
        (price.cache_read_mtok or price.input_mtok, usage.cache_read_tokens, million),
        (price.cache_write_mtok or price.input_mtok, usage.cache_write_tokens - hour_writes, million),
    ]
    if hour_writes:
        charges.append((price.cache_write_1h_mtok or price.cache_write_mtok or price.input_mtok, hour_writes, million))
    if web_searches:
        charges.append((price.web_searches_kcount, web_searches, 1000))
    return float(sum(calc_unit_price(rate, count, usage.context_tokens, per) for rate, count, per in charges))


def reported(usage: Json) -> float | None:
    """Read the dollars that a gateway, such as OpenRouter, says it charged."""
    return float(dollars) if isinstance(dollars := usage.get("cost"), int | float) and dollars >= 0 else None


def checked(price: Sequence[float]) -> tuple[float, ...]:
    """Make a user's price into four rates. Cached tokens cost as much as other input, unless it says otherwise."""
    is_rates = isinstance(price, list | tuple) and len(price) in (2, 4)
    if not (is_rates and all(isinstance(rate, int | float) and 0 <= rate < math.inf for rate in price)):
        raise UsageError(f"price= takes dollars for a million tokens in and out, such as (3, 15), not {price!r:.60}.")
    return (*price, price[0], price[0])[:4]


def cost_at(rates: Sequence[float], usage: Usage) -> float:
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    return sum(rate * count for rate, count in zip(rates, counts, strict=True)) / 1_000_000


def context_window(provider: str, model: str) -> int | None:
    listing = _listing(provider, model, date.today())
    return listing.model.context_window if listing else None


@lru_cache(maxsize=256)
def _listing(provider: str, model: str, day: date) -> "PriceCalculation | None":
    """`day` only renews the cache: prices have dates."""
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=0), model, provider_id=provider)
    except LookupError:
        return None
