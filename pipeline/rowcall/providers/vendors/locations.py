"""A cloud's region and project, and the address that they make.

Both come from a job file and go into a URL, so neither may hold a character that could change
its host or leave its segment of the path.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from rowcall.providers.vendors.vendor import Vendor

_REGION = re.compile(r"[a-z]{2,20}(-[a-z]{1,20}){1,3}-?[0-9]{1,2}")
_PROJECT = re.compile(r"([a-z0-9][a-z0-9.-]{0,252}:)?[a-z0-9][a-z0-9-]{0,62}")  # DOMAIN:ID is old

CloudLocation = Mapping[str, str | None]  # the values of `region` and `project`


def from_environment(vendor: Vendor) -> dict[str, str]:
    """The region and project that the cloud's usual variables give."""
    found: dict[str, str] = {}
    for setting, variables in vendor.location_env.items():
        for variable in variables:
            if value := os.environ.get(variable, "").strip():
                found.setdefault(setting, value)
    return found


def check(vendor: Vendor, location: CloudLocation) -> None:
    """Raise `ValueError` unless the location is whole and fit for the vendor's address."""
    for setting, variables in vendor.location_env.items():
        if not location[setting]:
            raise ValueError(f"Name the {setting} in model.{setting}, or in {variables[0]}.")
    region, project = location["region"] or "", location["project"] or ""
    if "region" in vendor.location_env and not (
        region in vendor.region_hosts or _REGION.fullmatch(region)
    ):
        examples = ", ".join(["us-east5", *vendor.region_hosts] if vendor.region_hosts else [])
        raise ValueError(
            f"{region!r} is not a region. Give its code in model.region, "
            f"such as {examples or 'us-east-1'}."
        )
    if "project" in vendor.location_env and not _PROJECT.fullmatch(project):
        raise ValueError(
            f"{project!r} is not a project's id. Give its id or number in model.project, "
            "such as my-project-123, and not its display name."
        )


def default_address(vendor: Vendor, location: CloudLocation) -> str | None:
    """The vendor's own address, at a location that has passed `check`."""
    if not (vendor.base_url and vendor.location_env):
        return vendor.base_url
    parts = urlsplit(vendor.base_url.format_map(location))
    host = vendor.region_hosts.get(location["region"] or "", parts.netloc)
    return parts._replace(netloc=host).geturl()
