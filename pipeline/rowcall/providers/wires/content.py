"""The parts of a conversation that every wire format meets: attachments, tool turns and tokens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, Literal

import orjson
from pybase64 import b64encode_as_string

from rowcall.errors import Failure, Kind
from rowcall.providers.exchange import Attachment, Message, Request, Token, ToolCall, ToolSpec

Json = dict[str, Any]

ANSWER_TOOL = "answer"
_MOST_TOKENS = 2**31
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")


def kind_of(attachment: Attachment) -> Literal["image", "pdf", "text", "other"]:
    media_type = attachment.media_type
    if media_type.startswith("image/"):
        return "image"
    if media_type == "application/pdf":
        return "pdf"
    return "text" if media_type.startswith(_TEXT_TYPES) and not attachment.file_id else "other"


def base64_of(attachment: Attachment) -> str:
    return b64encode_as_string(attachment.data)


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{base64_of(attachment)}"


def file_of(attachment: Attachment) -> Json:
    """A document as OpenAI's two formats take it."""
    if attachment.file_id:
        return {"file_id": attachment.file_id}
    return {"filename": attachment.name or "document.pdf", "file_data": data_url(attachment)}


def as_prose(attachment: Attachment) -> str:
    """A text document as part of a prompt, which any model can read."""
    text = attachment.data.decode(errors="replace")
    return f'<document name="{escape(attachment.name)}">\n{text}\n</document>'


def with_documents(message: Message, protocol: str) -> tuple[str, list[Attachment]]:
    """A message's text, documents included, and its images, for a format that takes no more."""
    texts, images = [], []
    for attachment in message.attachments:
        kind = kind_of(attachment)
        if kind == "text":
            texts.append(as_prose(attachment))
        elif kind == "image" and not attachment.file_id:
            images.append(attachment)
        else:
            raise unsendable(attachment, protocol, "Attach images or text, or use another model.")
    return "\n\n".join([*texts, message.text]), images


def unsendable(attachment: Attachment, protocol: str, remedy: str) -> Failure:
    """The failure of a row whose attachment the protocol cannot carry."""
    what = "a file id" if attachment.file_id else "an attachment"
    message = f"{protocol} cannot take {what} of type {attachment.media_type}. {remedy}"
    return Failure(Kind.REJECTED, message)


def lift_attachments(messages: Sequence[Message]) -> Iterator[Message]:
    """Move what tools attached into a user turn after their results, which can hold only text."""
    lifted: list[Attachment] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message.role != "tool":
            yield message
            continue
        if message.attachments:
            lifted += message.attachments
            note = f"[{len(message.attachments)} attached in the next user message]"
            message = message._replace(text=f"{message.text}\n{note}".lstrip(), attachments=())
        yield message
        if lifted and not (following and following.role == "tool"):
            yield Message("user", "The tools returned these attachments, in order.", lifted)
            lifted = []


def result_text(message: Message) -> str:
    """A tool's result, for a format that has no flag for an error."""
    unmarked = message.is_error and not message.text.startswith("Error")
    return f"Error: {message.text}" if unmarked else message.text


def answer_tool(request: Request) -> str:
    """The name of the tool that carries the answer, which no real tool may have."""
    taken = request.tools and any(tool.name == ANSWER_TOOL for tool in request.tools)
    return "rowcall_answer" if taken else ANSWER_TOOL


def function_of(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}


def function_tools(request: Request) -> list[Json]:
    """The request's tools, as Chat Completions and Ollama declare them."""
    return [{"type": "function", "function": function_of(tool)} for tool in request.tools]


def arguments_of(call: ToolCall) -> Json:
    """A call's arguments as an object. Any other value was refused when the call was made."""
    try:
        arguments = orjson.loads(call.arguments)
    except ValueError:
        return {}
    return arguments if type(arguments) is dict else {}


def read_call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    if type(name) is not str:
        raise TypeError
    if type(arguments) is not str:
        arguments = orjson.dumps(arguments or {}).decode()
    return ToolCall(str(call_id), name, arguments or "{}")


def read_function_calls(calls: list[Json], turn: int) -> list[ToolCall]:
    """Calls as Chat Completions and Ollama write them. Some servers give them no ids."""
    functions = [(call.get("id"), call["function"]) for call in calls]
    return [
        read_call(given_id or f"call_{turn}_{n}", function["name"], function.get("arguments"))
        for n, (given_id, function) in enumerate(functions)
    ]


def read_tokens(entries: Any) -> list[Token] | None:
    """Log probabilities, or None if they are odd: that must not cost the answer itself."""
    try:
        return [
            Token(*_scored(entry), [_scored(other) for other in entry.get("top_logprobs") or ()])
            for entry in entries
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def _scored(entry: Json) -> tuple[str, float]:
    logprob = entry["logprob"]  # JSON has no -inf, so servers write null
    return str(entry["token"]), float("-inf" if logprob is None else logprob)


def objects_in(items: Any) -> list[Json]:
    """The objects in a JSON list. Anything else has none."""
    return [item for item in items if type(item) is dict] if type(items) is list else []


def count(section: Any, name: str) -> int:
    """A token count, or 0: odd bookkeeping must not cost an answer that has been paid for."""
    value = section.get(name) if type(section) is dict else None
    if type(value) is int:
        return value if 0 <= value < _MOST_TOKENS else 0
    return int(value) if type(value) is float and 0 <= value < _MOST_TOKENS else 0


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string, null, or a list of typed parts."""
    if type(content) is str:
        return content
    if content is None:
        return ""
    if type(content) is not list:
        raise TypeError
    return "".join([part["text"] for part in content if part["type"] == "text"])


def reasoning_of(message: Json) -> str:
    """The reasoning of a Chat Completions message: in a field of its own, or in typed parts."""
    if thought := message.get("reasoning") or message.get("reasoning_content"):
        return str(thought)
    thoughts = []
    for part in objects_in(message.get("content")):
        if part.get("type") in ("thinking", "reasoning"):
            said = part.get("thinking") or part.get("summary") or part.get("text") or ""
            pieces = [{"text": said}] if type(said) is str else objects_in(said)
            thoughts += [str(piece.get("text", "")) for piece in pieces]
    return "".join(thoughts)


def parse(body: bytes) -> Any:
    """Parse JSON, with U+FFFD in place of any half character that a model has written."""
    try:
        return orjson.loads(body)
    except ValueError:
        try:
            loose = json.loads(body.decode(errors="replace"), parse_constant=lambda _: None)
            text = json.dumps(loose, ensure_ascii=False)
        except RecursionError:
            raise ValueError from None
        return orjson.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
