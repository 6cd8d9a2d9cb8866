"""Finding a model's price: the user's own, or else the one in genai-prices' offline table."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from rowcall.providers.exchange import Usage
from rowcall.providers.model import Model
from rowcall.providers.pricing.price import Price
from rowcall.providers.vendors.families import bare_name
from rowcall.providers.vendors.vendor import Vendor
from rowcall.providers.wires.content import Json, count, objects_in

_FREE = Price(input=0, output=0)
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "web_search": "web_searches_kcount",
}
_ANYWHERE = ("global", "not_available")  # the values of `inference_geo` that cost no more


class PriceTerms(NamedTuple):
    """What decides a listed price."""

    name: str
    service_tier: str | None
    speed: str | None
    regional: bool


class Pricing:
    """What one model's requests cost. `batch` is for the vendor's Batch API."""

    def __init__(self, model: Model, *, batch: bool = False) -> None:
        self._model = model
        self._asked = _terms_asked(model)
        self._follows_reply = _uses_table(model) or model.service_tier is not None
        self._possible_tiers = _possible_tiers(model)
        # Another server may ignore the tier, so there only a reply that names flex has its price.
        doubted = model.tier == "flex" and not model.reaches_vendor
        self._presumed = self._asked._replace(service_tier=None) if doubted else self._asked
        self._price = lru_cache(maxsize=64)(partial(_price_on, model, batch=batch))

    def of_tokens(self, usage: Usage, reply: Json, name: str | None = None) -> float | None:
        """The cost on the terms that the reply reports. `name` is for another model's part."""
        price = self._served_price(reply, name)
        return price.of(usage) if price else None

    def of_extras(self, usage: Usage, reply: Json) -> float:
        """What a vendor's own search and an hour-long cache, asked in `extra_body`, add."""
        if not self._model.extra_body or (price := self._served_price(reply)) is None:
            return 0
        used = reply.get("usage")
        used = used if type(used) is dict else {}
        searches = count(used.get("server_tool_use"), "web_search_requests") + sum(
            item.get("type") == "web_search_call" for item in objects_in(reply.get("output"))
        )
        kept_longer = count(used.get("cache_creation"), "ephemeral_1h_input_tokens")
        return price.of_searches(searches) + price.of_longer_cache(kept_longer, usage)

    def at_most(self, usage: Usage, name: str | None = None) -> float | None:
        """The cost on the dearest terms that the account's settings or the vendor could bring."""
        terms, vendor = self._asked._replace(name=name or self._asked.name), self._model.vendor
        if vendor.region_in != "address" and "inference_geo" not in (self._model.extra_body or {}):
            terms = terms._replace(regional=True)
        prices = (self._price(terms._replace(service_tier=tier)) for tier in self._possible_tiers)
        tokens = usage.input_tokens, usage.output_tokens
        return max((price.at_most(*tokens) for price in prices if price), default=None)

    def _served_price(self, reply: Json, name: str | None = None) -> Price | None:
        if not self._follows_reply:
            return self._price(self._asked)
        used = reply.get("usage")
        terms = _updated(self._presumed, reply | used if type(used) is dict else reply)
        if self._model.vendor.region_in == "address":  # whatever Claude says of where it ran
            terms = terms._replace(regional=self._asked.regional)
        if name:
            return self._price(terms._replace(name=name))
        # A deployment's name says nothing of its price, but its reply names the model.
        return self._price(terms._replace(name=str(reply.get("model")))) or self._price(terms)


def price_of(model: Model, *, batch: bool = False) -> Price | None:
    """The model's price, or None if it is not known. `batch` is for the vendor's Batch API."""
    return _price_on(model, _terms_asked(model), batch)


def flex_price_of(model: Model) -> Price | None:
    """What the model would cost with `service_tier: flex`, if it is likely to be offered so."""
    family = model.family
    at_vendor = model.reaches_vendor or (family is not None and family.gpt)
    if not at_vendor or "flex" not in model.vendor.tiers or model.embeds or model.decides:
        return None
    return None if model.tier == "flex" else price_of(model.replace(service_tier="flex"))


def unseen_markup(model: Model) -> float:
    """How many times its recorded cost a request may be billed, in a region that nothing shows."""
    vendor = model.vendor
    return vendor.regional_markup if _uses_table(model) and vendor.region_in is None else 1


def _uses_table(model: Model) -> bool:
    return bool(model.price is None and model.hosted and model.vendor.price_id)


def _terms_asked(model: Model) -> PriceTerms:
    vendor = model.vendor
    regional = vendor.region_in == "address" and any(
        urlsplit(url).hostname not in vendor.hosts for url in model.urls
    )
    name = (model.base_model or model.name).removeprefix(vendor.name_prefix)
    terms = _updated(PriceTerms(name, None, None, regional), model.extra_body or {})
    return terms._replace(service_tier=model.tier)


def _possible_tiers(model: Model) -> tuple[str | None, ...]:
    """The tiers that may be billed. Asking for one is no promise that it is the one to serve."""
    return (model.tier, *model.vendor.tiers) if model.tier else (model.vendor.dearest_tier,)


def _updated(terms: PriceTerms, said: Json) -> PriceTerms:
    """The terms, but for those that a request or a reply names."""
    tier, speed, region = said.get("service_tier"), said.get("speed"), said.get("inference_geo")
    return PriceTerms(
        terms.name,
        str(tier) if tier else terms.service_tier,
        str(speed) if speed else terms.speed,
        region not in _ANYWHERE if region else terms.regional,
    )


def _price_on(model: Model, terms: PriceTerms, batch: bool) -> Price | None:
    if model.vendor.embedded:
        return _FREE
    vendor = model.vendor
    tier = "priority" if terms.service_tier == "fast" else terms.service_tier  # its newer name
    multiple = vendor.tiers.get(tier or "default", 1)
    if model.price and batch:
        return model.price.times(0.5)
    if model.price:  # beside a tier in `extra_body`, it is taken for that tier's price
        return model.price.times(multiple) if model.service_tier else model.price
    if not (model.hosted and vendor.price_id):
        return None
    terms = terms._replace(name=_listed_name(vendor, terms.name))
    price = _listed(vendor.price_id, terms.name, vendor.dearest_hour_utc, speed=terms.speed)
    if price and batch:
        listed = _listed(vendor.price_id, terms.name, processing="batch")
        price = price.times(0.5) if listed == price else listed
    elif price and tier not in (None, "auto", "default", "standard"):
        seller = vendor.tiers_as or vendor.price_id
        listed = _listed(seller, terms.name, speed=terms.speed, service_tier=tier)
        known = listed and (vendor.tiers_as or listed != price)
        price = listed if known else price.times(multiple)
    return price.times(vendor.regional_markup) if price and terms.regional else price


def _listed_name(vendor: Vendor, name: str) -> str:
    """The model's name as the table of prices spells it."""
    spellings = (each.format(name=name, bare=bare_name(name)) for each in vendor.price_names)
    return next((each for each in spellings if _listed(str(vendor.price_id), each)), name)


@lru_cache(maxsize=256)
def _listed(
    vendor_id: str, name: str, hour_utc: int | None = None, **context: str | None
) -> Price | None:
    import genai_prices  # slow to load, so only for a hosted model without a price

    # A price is kept for the whole run, so one that follows the clock is read at its dearest.
    now = datetime.now(UTC)
    try:
        found = genai_prices.calc_price(
            genai_prices.Usage(input_tokens=1),
            name,
            provider_id=vendor_id,
            genai_request_timestamp=now if hour_utc is None else now.replace(hour=hour_utc),
            price_context={key: value for key, value in context.items() if value},
        )
    except LookupError:
        return None
    listed = vars(found.model_price)
    if listed.get("input_mtok") is None or listed.get("requests_kcount"):
        return None
    rates = {ours: listed[theirs] for ours, theirs in _RATES.items() if listed.get(theirs)}
    return _from_tier({"input": 0, "output": 0, "cache_write": listed["input_mtok"]} | rates, 0)


def listed_context_tokens(model: Model) -> int | None:
    """The size of a hosted model's context, if the table of prices has it."""
    if not (model.hosted and model.vendor.price_id):
        return None
    import genai_prices

    usage = genai_prices.Usage(input_tokens=1)
    name = _listed_name(model.vendor, _terms_asked(model).name)
    try:
        found = genai_prices.calc_price(usage, name, provider_id=model.vendor.price_id)
    except LookupError:
        return None
    return found.model.context_window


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
