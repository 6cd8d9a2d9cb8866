"""The providers, from the table of vendors."""

from collections.abc import Iterator

from docgen.markdown import code_list, table
from rowcall.providers.vendors.table import VENDORS
from rowcall.providers.vendors.vendor import Vendor


def blocks() -> Iterator[str]:
    hosted = {name: vendor for name, vendor in VENDORS.items() if vendor.hosts}
    yield "## Hosted"
    yield table(["Provider", "Key"], ([f"`{name}`", _keys(each)] for name, each in hosted.items()))
    batches = [name for name, vendor in hosted.items() if vendor.batch_api]
    yield f"`mode: batch` works with {code_list(batches)}."
    unaddressed = [name for name, vendor in hosted.items() if not vendor.base_url]
    yield f"Give your resource's address as `base_url` for {code_list(unaddressed)}."
    yield "\n".join(
        f"- `{name}` needs `{setting}`, or the variable {' or '.join(f'`{v}`' for v in variables)}."
        for name, vendor in hosted.items()
        for setting, variables in vendor.location_env.items()
    )

    yield "## On your own machines"
    yield table(
        ["Provider", "Default address"],
        (
            [f"`{name}`", "None: it runs inside rowcall" if each.embedded else f"`{each.base_url}`"]
            for name, each in VENDORS.items()
            if name not in hosted
        ),
    )


def _keys(vendor: Vendor) -> str:
    """The variables that may hold its key, and the cloud whose credentials it takes."""
    ways = [f"`{vendor.key_env}`"] if vendor.key_env else []
    for models, variant in vendor.variants.items():
        if variant.key_env != vendor.key_env:
            ways.append(f"`{variant.key_env}` for {models.capitalize()}")
    if vendor.sign_in:
        ways.append(f"`sign_in: {vendor.sign_in}`")
    return ", or ".join(ways)
