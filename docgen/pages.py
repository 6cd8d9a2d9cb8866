"""Which pages are generated, and what each should hold now."""

from collections.abc import Callable, Iterable
from pathlib import Path

from docgen import commands, providers, python, settings

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "reference"
MARKER = "<!-- `make docs` writes the rest. -->"

# Each gives the page's blocks: its headings, paragraphs, lists and tables.
GENERATORS: dict[Path, Callable[[], Iterable[str]]] = {
    REFERENCE / "settings.md": settings.blocks,
    REFERENCE / "commands.md": commands.blocks,
    REFERENCE / "python.md": python.blocks,
    REFERENCE / "providers.md": providers.blocks,
}


def up_to_date(page: Path) -> str:
    """The page's own introduction, followed by what the code says today."""
    introduction, _ = page.read_text().split(MARKER)
    return introduction + "\n\n".join([MARKER, *GENERATORS[page]()]) + "\n"
