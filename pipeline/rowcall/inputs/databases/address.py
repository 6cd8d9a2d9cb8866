"""A database's address, with and without its secrets. No message here quotes an address."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes

from rowcall.errors import JobError
from rowcall.storage.location import Location

SQLITE = "sqlite:///"
# SQLAlchemy's addresses may name a driver after the plus.
_SCHEME = re.compile(r"\s*(?P<kind>postgres|postgresql|sqlite)(\+\w+)?://", re.IGNORECASE)
_HOST = r"(\[[\w:.%]+\]|[\w.%-]*)(:\d*)?"
_OPTION = r"[\w%]+=[^&]*"
# Stricter than libpq, which takes the rest of a password for the host and quotes it in its errors.
_POSTGRES = re.compile(
    r"((?P<user>[^:/?]*)(:(?P<password>[^/?]*))?@)?"
    rf"(?P<place>{_HOST}(,{_HOST})*(/[^?@]*)?)(\?(?P<options>({_OPTION}(&{_OPTION})*)?))?"
)
_SECRET_OPTION = re.compile(r"password|secret|scram_\w+_key", re.IGNORECASE)
_KEYWORD_FORM = re.compile(r"(?=.*\b(host|server|dbname)\s*=)(.*[\s;])?(password|pwd)\s*=", re.I)

# The secrets that this process has been given, by public address. See `PostgresAddress.recalled`.
_given: dict[str, PostgresAddress] = {}


@dataclass(frozen=True)
class PostgresAddress:
    """The parts of a postgresql:// address, each percent-encoded."""

    user: str
    password: str = field(repr=False)
    place: str  # hosts, ports and database
    options: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, address: str) -> PostgresAddress:
        """Split an address into its parts. Raises JobError."""
        parts = _POSTGRES.fullmatch(address.strip().partition("://")[2])
        if not parts:
            raise JobError(
                "Write the address as postgresql://USER@HOST:PORT/DATABASE, and set PGPASSWORD. "
                "In a password that is part of it, write / as %2F, ? as %3F and & as %26."
            )
        pairs = (option.partition("=") for option in (parts["options"] or "").split("&") if option)
        options = {unquote(name): _encoded(value) for name, _, value in pairs}
        return cls(_encoded(parts["user"]), _encoded(parts["password"]), parts["place"], options)

    def url(self, secrets_as: str | None = None) -> str:
        """The address, with `secrets_as` in place of each secret. If that is "", they are gone."""

        def shown(secret: str) -> str:
            return secret if secrets_as is None or not secret else secrets_as

        login = f"{self.user}:{password}" if (password := shown(self.password)) else self.user
        options = "&".join(
            f"{quote(name)}={shown(value) if _SECRET_OPTION.search(name) else value}"
            for name, value in self.options.items()
            if not _SECRET_OPTION.search(name) or shown(value)
        )
        url = f"postgresql://{login}@{self.place}" if login else f"postgresql://{self.place}"
        return f"{url}?{options}" if options else url

    @property
    def public(self) -> str:
        return self.url(secrets_as="")

    def recalled(self) -> PostgresAddress:
        """This address with the secrets that it had in a job that this process has read, if any.

        A stored job has none, but `rowcall show job.yaml` has just read them in the job file.
        """
        return _given.get(self.url(), self)


def _encoded(part: str | None) -> str:
    return quote(unquote_to_bytes(part or ""), safe="")


def database_kind(address: str) -> str | None:
    """`postgres` or `sqlite`, or None if it is no database's address."""
    scheme = _SCHEME.match(address)
    return scheme["kind"].lower().removesuffix("ql") if scheme else None


def anchored_input(address: str | Path, folder: Path) -> str:
    """An `input` as a user wrote it, in its one spelling, with any path starting from `folder`."""
    text = str(address)
    match database_kind(text):
        case "postgres":
            parsed = PostgresAddress.parse(text)
            if parsed.url() != parsed.public:
                _given[parsed.public] = parsed
            return parsed.url()
        case "sqlite":
            return SQLITE + Location.of(sqlite_path(text), folder).url
    if _KEYWORD_FORM.match(text):  # as a path, it would be shown
        raise JobError("Write a database's address as postgresql://USER@HOST:PORT/DATABASE.")
    return Location.of(address, folder).url


def sqlite_path(address: str) -> str:
    """The path in a sqlite:/// address. Raises JobError."""
    host, _, path = address.strip().partition("://")[2].partition("/")
    if host or not path:
        raise JobError(
            "Write the address as sqlite:///tickets.db for a relative path, "
            "or with four slashes, as sqlite:////data/tickets.db, for an absolute one."
        )
    return path


def public_input(address: str, secrets_as: str = "") -> str:
    """An `input` that is safe to store and to show."""
    if database_kind(address) != "postgres":
        return address
    try:
        return PostgresAddress.parse(address).url(secrets_as)
    except JobError:
        return "postgresql://"  # any part of it may be a password
