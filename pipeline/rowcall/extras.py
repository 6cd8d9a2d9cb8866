"""The optional libraries that some kinds of input, credentials and models need."""

from __future__ import annotations

from importlib.util import find_spec

from rowcall.errors import JobError

# Each extra's modules, and what needs it.
_EXTRAS = {
    "aws": ("botocore", "Signing in to AWS"),
    "azure": ("azure.identity", "Signing in to Azure"),
    "delta": ("deltalake", "A Delta table"),
    "google": ("google.auth", "Signing in to Google Cloud"),
    "iceberg": ("pyiceberg", "An Iceberg table"),
    "local": ("huggingface_hub onnxruntime tokenizers xllamacpp", "An embedded model"),
    "postgres": ("adbc_driver_postgresql", "A Postgres database"),
}


def require_extra(extra: str, *place: str) -> None:
    """Raise JobError at `place`, with the command that installs it, if the extra is missing."""
    modules, what = _EXTRAS[extra]
    # The package first, since looking for a module in one that is missing is an error.
    if not all(find_spec(name.partition(".")[0]) and find_spec(name) for name in modules.split()):
        raise JobError(
            f"{what} needs rowcall's extra `{extra}`. In a clone of rowcall, run "
            f'`pip install ".[{extra}]"`; or run `pip install "rowcall[{extra}] @ git+URL"` with '
            "the URL that you installed from.",
            *place,
        )
