"""What `forget` has erased, and what it leaves."""

from __future__ import annotations

from pydantic import BaseModel


class Receipt(BaseModel):
    """What `forget` has erased, and what it leaves. It holds no key. Printing it gives a report.

    Attributes:
        keys: How many keys were to be forgotten.
        not_found: Those of which the output and the input had no trace.
        answers: The answers that were erased, under all settings.
        embeddings: The embeddings that were erased.
        shared: The answers that stay, because an equal row uses them.
        unlinked: The answers in the ledger that name no key, and so may be the rows' own.
        unlinked_embeddings: The same for embeddings, which are in `embeddings_folder`.
        in_input: The rows that an input still has, which a run would bring back.
        input_unread: Whether the job's input could not be read.
        unsearched: The folders whose results have no key column, so that no row was found there.
        chain: The outputs of the other jobs of its chains, which have the same rows.
        corrections: Your files of corrections, which may have the same rows.
        used_redis: Whether the job has ever run on a cluster.
        local_folder: For an output in a bucket, the folder that each machine has for it.
    """

    keys: int
    not_found: int = 0
    answers: int = 0
    embeddings: int = 0
    shared: int = 0
    unlinked: int = 0
    unlinked_embeddings: int = 0
    embeddings_folder: str = ""
    in_input: int = 0
    input_unread: bool = False
    unsearched: list[str] = []
    chain: list[str] = []
    corrections: list[str] = []
    used_redis: bool = False
    local_folder: str | None = None

    def __str__(self) -> str:
        if not self.keys:
            return (
                "No row meets the condition, so nothing was erased. "
                "A row that has left every table is found only by its key."
            )
        erased = _count(self.answers, "answer")
        if self.embeddings:
            erased += f" and {_count(self.embeddings, 'embedding')}"
        lines = [f"Forgot {_count(self.keys - self.not_found, 'row')}, and erased {erased}."]
        if self.not_found:
            lines.append(
                f"Found no trace of {_count(self.not_found, 'key')}: "
                "misspelt, never asked, or forgotten already."
            )
        return "\n".join([*lines, "What is left:", *(f"- {line}" for line in self._left())])

    def _left(self) -> list[str]:
        lines = []
        if self.in_input:
            lines.append(
                f"{_count(self.in_input, 'row')} still in the input, which would be asked again. "
                "Edit the input before the next run."
            )
        lines += [
            f"The same rows in {output}, the output of another job of the chain. "
            "Run `forget` there too."
            for output in self.chain
        ]
        lines += [
            f"Any corrections of these rows in {file}, which is yours. Delete them there."
            for file in self.corrections
        ]
        if self.input_unread:
            lines.append(
                "The input cannot be read. A row that is still in it would be asked again."
            )
        if self.shared:
            lines.append(
                f"{_count(self.shared, 'answer')} shared with a live row that makes the same "
                "request, as under `dedupe`. Forget that row too, to erase what they share."
            )
        if self.unlinked:
            lines.append(
                f"{_count(self.unlinked, 'answer')} with no link to a key, from an earlier release "
                "or a run without `key`. Those to a text that no table has any more cannot be told "
                "apart. `rowcall clean JOB --unused` drops all that no current row uses."
            )
        if self.unlinked_embeddings:
            lines.append(
                f"{_count(self.unlinked_embeddings, 'embedding')} with no link to a key. "
                f"Delete {self.embeddings_folder} to drop all; they are made again as needed."
            )
        lines += [
            f"The tables in {folder}, which have no key column. Delete them, or run that again "
            "with `key`."
            for folder in self.unsearched
        ]
        if self.local_folder:
            lines.append(
                "The journal and embeddings of any other machine that has run the job. Run "
                f"`forget` there too. On this one they are in {self.local_folder}."
            )
        if self.used_redis:
            lines.append("Redis's own snapshots and append-only file, until it rewrites them.")
        lines.append("Your own files: the input, the job file, exports, logs and backups.")
        lines.append("A bucket's old versions, and what a provider keeps, such as batch files.")
        return lines


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
