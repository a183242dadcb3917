"""The message shapes of providers and frameworks, which many instrumentations export as they are.

Covered: the GenAI conventions, OpenAI's chat and Responses APIs, Anthropic, Gemini, Bedrock Converse,
Vercel AI, LangChain and LlamaIndex. A message's text is never decoded again: it may itself be JSON.
"""

from dataclasses import dataclass, field
from typing import Any

from rules_engine.spans.blobs import SHORTEST_BLOB, readable, without_blobs
from rules_engine.spans.inner_json import mapping, parse, sequence
from rules_engine.spans.messages import Message, ToolCall, ToolResult

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "developer": "system",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function")
_TEXT_TYPES = ("", "text", "input_text", "output_text", "refusal")
_CALL_TYPES = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", "function")
_RESULT_TYPES = (
    "tool_call_response",
    "tool-result",
    "tool_result",
    "function_call_output",
    "custom_tool_call_output",
    "function_response",
)
_PLAIN_KEYS = {"role", "parts", "name", "finish_reason"}
_HISTORY_KEYS = ("messages", "contents", "input", "prompt", "prompts")
_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")


def pick(source: dict[str, Any], *keys: str) -> Any:
    """The first of these values that is not null."""
    for key in keys:
        if (value := source.get(key)) is not None:
            return value
    return None


def role_name(value: Any, default: str = "") -> str:
    role = value.lower().removeprefix("messagerole.") if isinstance(value, str) and value else default
    return _ROLES.get(role, role)


def messages(value: Any, role: str) -> list[Message]:
    """One message or a list of them. `role` is that of a message that names none."""
    if isinstance(value, list):
        if value and all(map(is_part, value)):
            return [message({"content": value}, role)]
        return [found for item in value for found in messages(item, role)]
    if isinstance(value, dict):
        return [message(value, role)]
    return [] if value is None else [Message(role, readable(value))]


def message(value: dict[str, Any], default_role: str) -> Message:
    match value:  # the commonest message by far, read without the search below
        case {
            "role": "user" | "assistant" | "system" as role,
            "parts": [{"type": "text", "content": str(text)}],
        }:
            if len(text) < SHORTEST_BLOB and value.keys() <= _PLAIN_KEYS:
                return Message(role, text, original=value)
    value = _unwrapped(value)
    kind = _word(value.get("type"))
    parts = _Parts()
    if "role" not in value and kind not in ("message", "function", "", *_LANGCHAIN_TYPES):
        parts.add(value)  # an item of the Responses API
        return parts.message("tool" if parts.results else "assistant")
    role = role_name(value.get("role") or (kind if kind in _LANGCHAIN_TYPES else ""), default_role)
    content = pick(value, "parts", "content", "contents", "blocks", "text")
    if content in (None, "", []):
        content = pick(value, "contents", "refusal") or content
    parts.add(content)
    extra = mapping(value.get("additional_kwargs"))
    if not parts.calls:  # LangChain lists Anthropic's calls both as parts and here
        calls = sequence(pick(value, "tool_calls", "toolCalls") or extra.get("tool_calls"))
        calls = calls or [value.get("function_call")]
        parts.calls += [tool_call(call) for call in calls if isinstance(call, dict)]
    if (role == "tool" or (role == "user" and value.get("tool_call_id"))) and not parts.results:
        text = "\n".join(parts.texts) or result_text(content)
        parts.results, parts.texts = [ToolResult(text, _word(pick(value, "tool_call_id", "id")))], []
    follows_conventions = "role" in value and all("type" in mapping(p) for p in sequence(value.get("parts")))
    return parts.message(
        role,
        lost=content in (None, []) and not parts.calls,
        original=without_blobs(value) if "parts" in value and follows_conventions else None,
    )


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    value = _unwrapped(value)
    kind = value.get("type")
    return (
        "role" in value
        or isinstance(value.get("parts"), list)
        or (kind in _LANGCHAIN_TYPES and "content" in value)
        or kind in ("function_call", "function_call_output", "reasoning")
    )


def request(value: Any) -> list[Message] | None:
    """The messages in a request's body, with its system prompt first. None if it has no known shape."""
    if isinstance(value, list):
        if value and isinstance(value[0], list):  # LangChain's batch of one
            return request(value[0])
        known = any(map(is_message, value)) or (value and all(map(is_part, value)))
        return messages(value, "user") if known else None
    if not isinstance(value, dict):
        return None
    if is_message(value):
        return messages(value, "user")
    history = pick(value, *_HISTORY_KEYS)
    if isinstance(history, str) or (isinstance(history, list) and all(isinstance(h, str) for h in history)):
        found: list[Message] | None = messages(history, "user")
    else:
        found = request(history)
    if found is None:
        return None
    system = text_of(pick(value, *_SYSTEM_KEYS) or pick(mapping(value.get("config")), *_SYSTEM_KEYS))
    return [Message("system", system), *found] if system else found


def response(value: Any) -> list[Message] | None:
    """The messages in a response's body. None if it has no known shape, as with a model's own JSON."""
    if isinstance(value, list):
        if value and all(map(is_part, value)):
            return messages(value, "assistant")
        found = [reply for item in value for reply in response(item) or ()]
        return found or None
    if not isinstance(value, dict):
        return None
    if is_message(value):
        reply = message(value, "assistant")
        return [reply] if reply.role in ("assistant", "tool") else None
    for key in ("choices", "candidates", "generations"):
        if isinstance(value.get(key), list):
            choices = [c for item in value[key] for c in (item if isinstance(item, list) else [item])]
            return [_choice(choice) for choice in choices if _is_choice(choice)] or None
    if is_message(value.get("content")):
        return [_choice(value)]
    if "tool_calls" in value and "content" in value:
        return [message(value, "assistant")]
    return response(pick(value, "output", "message", "messages"))


def text_of(value: Any) -> str:
    """The text in a string, a part, a list of parts or a message."""
    parts = _Parts()
    for item in value if isinstance(value, list) else [value]:
        parts.add(pick(item, "parts", "content") if is_message(item) else item)
    return "\n".join(parts.texts)


def tool_call(value: dict[str, Any]) -> ToolCall:
    value = mapping(value.get("tool_call")) or value
    body = mapping(value.get("function")) or value
    return ToolCall(
        name=_word(pick(body, "name", "toolName", "tool_name")),
        arguments=without_blobs(parse(pick(body, "arguments", "input", "args", "tool_kwargs"))),
        id=_call_id(value),
    )


def result_text(value: Any) -> str:
    """A tool's result, without the wrapping that a provider or framework put round it."""
    if isinstance(value, dict):
        if value.get("type") in ("text", "json", "error-text", "error-json") and "value" in value:
            return readable(value["value"])
        if is_message(value):
            found = message(value, "tool")
            return "\n".join(result.text for result in found.tool_results) or found.text
        if value.keys() == {"result"}:  # Gemini wraps what is not an object
            return readable(value["result"])
    if isinstance(value, list) and value and all(map(is_part, value)) and (text := text_of(value)):
        return text
    return "" if value is None else readable(value)


def documents(value: Any, *, opened: bool = False) -> list[str]:
    """The text of each document that a retriever returned. `opened` means that it came from a string."""
    if isinstance(value, list):
        return [text for item in value for text in documents(item, opened=opened)]
    if isinstance(value, dict):
        inner = pick(value, "documents", "page_content", "pageContent", "content", "text", "document", "node")
        inner = pick(value, "kwargs", "nodes", "output", "outputs") if inner is None else inner
        return [readable(value)] if inner is None else documents(inner, opened=opened)
    if not opened and isinstance(value, str) and value.startswith('{"node":') and (node := mapping(value)):
        return documents(node, opened=True)  # LlamaIndex
    return [] if value is None else [readable(value)]


@dataclass(slots=True)
class _Parts:
    texts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)

    def add(self, part: Any) -> None:
        if isinstance(part, list):
            for item in part:
                self.add(item)
        elif isinstance(part, dict):
            inner = part.get("message_content")
            self._add_object(inner if isinstance(inner, dict) else part)
        elif part is not None and part != "":
            self.texts.append(readable(part))

    def _add_object(self, part: dict[str, Any]) -> None:
        kind = _word(pick(part, "type", "block_type"))
        call = part if kind in _CALL_TYPES else pick(part, "function_call", "functionCall", "toolUse")
        result = pick(part, "function_response", "functionResponse", "toolResult")
        result = part if kind in _RESULT_TYPES else result
        if isinstance(call, dict):
            if (found := tool_call(call)).name:
                self.calls.append(found)
        elif isinstance(result, dict):
            text = result_text(pick(result, "response", "result", "output", "content"))
            self.results.append(ToolResult(text, _call_id(result)))
        elif kind in _TEXT_TYPES and not part.get("thought"):
            text = pick(part, "text", "content", "refusal", "json")
            if isinstance(text, list) and all(map(is_part, text)):  # OpenLIT nests Anthropic's parts
                self.add(text)
            elif text is not None and text != "":
                self.texts.append(readable(text))

    def message(self, role: str, lost: bool = False, original: dict[str, Any] | None = None) -> Message:
        text = "\n".join(self.texts)
        if self.results and not text and not self.calls:
            role = "tool"
        return Message(role, text, tuple(self.calls), tuple(self.results), lost, original)


def _unwrapped(value: dict[str, Any]) -> dict[str, Any]:
    """A message without the envelope that LangChain serialises it in."""
    if "lc" in value and isinstance(inner := value.get("kwargs"), dict):
        name = _word((sequence(value.get("id")) or [""])[-1])
        kind = name.removesuffix("Chunk").removesuffix("Message").lower()
        return {**inner, "type": kind} if kind in _LANGCHAIN_TYPES else inner
    if value.get("type") in _LANGCHAIN_TYPES and isinstance(inner := value.get("data"), dict):
        return {**inner, "type": value["type"]}
    if value.get("type") == "AIMessageChunk":
        return {**value, "type": "ai"}
    return value


def _is_choice(value: Any) -> bool:
    """A model's own JSON may have `choices` too, as in a quiz."""
    keys = ("message", "delta", "finish_reason", "finishReason", "generation_info")
    return isinstance(value, dict) and (any(key in value for key in keys) or is_message(value.get("content")))


def _choice(choice: dict[str, Any]) -> Message:
    inner = pick(choice, "message", "delta", "content")
    return message(
        inner if isinstance(inner, dict) else {"content": pick(choice, "text", "content")}, "assistant"
    )


def is_part(value: Any) -> bool:
    if not isinstance(value, dict) or "role" in value:
        return False
    kind = value.get("type")
    if kind is None:
        return len(value) == 1 and next(iter(value)) in ("text", "toolUse", "toolResult", "image")
    if kind in ("text", "input_text", "output_text"):
        return "text" in value or "content" in value
    return kind in ("tool_use", "tool_result", "thinking", "image", "image_url", "input_image")


def _call_id(value: dict[str, Any]) -> str:
    return _word(pick(value, "call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id"))


def _word(value: Any) -> str:
    return value if isinstance(value, str) else ""
