"""The tool and the validator that agent.yaml names."""

from typing import Literal

POLICIES = {
    "returns": "Unused goods can be returned within 30 days. Faulty goods, within two years.",
    "delivery": "A parcel counts as lost after 10 working days, and is then sent again.",
    "refunds": "Refunds reach the original card within 5 working days.",
}


def policy(topic: Literal["returns", "delivery", "refunds"]) -> str:
    """The shop's policy on a topic."""
    return POLICIES[topic]


def reply_is_short(answer: dict[str, str], row: dict[str, str]) -> str | None:
    return "Keep the reply under 120 words." if len(answer["reply"].split()) >= 120 else None
