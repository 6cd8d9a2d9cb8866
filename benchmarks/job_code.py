"""The tool and the validator of the timed jobs. Each run imports this, so it imports nothing."""


def order_status(order: int) -> dict:
    """Look up where an order is."""
    return {"order": order, "status": "shipped"}


def has_a_reference(value, row):
    return "Give the ticket's number." if value["ref"] < 0 else None
