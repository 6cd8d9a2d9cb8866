"""Finding a model's price: the user's own, or else the one in genai-prices' offline table."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from rowcall.providers.model import Model
from rowcall.providers.price import Price

_FREE = Price(input=0, output=0)
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}
_DEARER_BY = ("service_tier", "speed", "inference_geo")  # keys of a body that change its price


def price_of(model: Model, *, batch: bool = False) -> Price | None:
    """The model's price, or None if it is not known. `batch` is for the vendor's Batch API."""
    if model.provider == "local":
        return _FREE
    if model.price:
        return model.price.halved() if batch else model.price
    if not (model.hosted and (vendor_id := model.vendor.price_id)):
        return None
    body = model.extra_body or {}
    terms = tuple((key, str(body[key])) for key in _DEARER_BY if body.get(key))
    live = _listed(vendor_id, model.name, terms)
    if not (batch and live):
        return live
    listed = _listed(vendor_id, model.name, (("processing", "batch"), *terms))
    return live.halved() if listed == live else listed


@lru_cache(maxsize=256)
def _listed(vendor_id: str, name: str, terms: tuple[tuple[str, str], ...]) -> Price | None:
    import genai_prices  # half a second, which only a hosted model without a price pays

    try:
        usage = genai_prices.Usage(input_tokens=1)
        found = genai_prices.calc_price(
            usage, name, provider_id=vendor_id, price_context=dict(terms)
        )
    except LookupError:
        return None
    listed = vars(found.model_price)
    if listed.get("input_mtok") is None or listed.get("requests_kcount"):
        return None
    rates = {ours: listed[theirs] for ours, theirs in _RATES.items() if listed.get(theirs)}
    return _from_tier({"input": 0, "output": 0, "cache_write": listed["input_mtok"]} | rates, 0)


def _from_tier(rates: dict[str, Any], start: int) -> Price:
    """The price of requests with over `start` input tokens. A rate is a number, or has tiers."""
    values: dict[str, Any] = {}
    later = []
    for name, rate in rates.items():
        values[name] = float(getattr(rate, "base", rate))
        for tier in sorted(getattr(rate, "tiers", ()), key=lambda tier: tier.start):
            if tier.start <= start:
                values[name] = float(tier.price)
            else:
                later.append(tier.start)
    if later:
        values |= {"long_after": min(later), "long": _from_tier(rates, min(later))}
    return Price(**values)
