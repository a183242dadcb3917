"""Content that travels beside a span's attributes: in its events, or in log records."""

from collections.abc import Iterable, Mapping
from typing import Any

from rules_engine.spans import bodies, shapes, text_lists
from rules_engine.spans.content import Content, is_blank
from rules_engine.spans.inner_json import mapping, parse
from rules_engine.spans.messages import Message
from rules_engine.spans.text import as_text

Entry = tuple[str, Mapping[str, Any], Any]
"""An event's name, attributes and body."""

_TURNS = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
EVALUATION_EVENT = "gen_ai.evaluation.result"
_CHOICE = "gen_ai.choice"
_WHOLE = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions")
_EARLIEST = ("gen_ai.prompt", "gen_ai.completion")


def carries_content(name: str, attributes: Mapping[str, Any]) -> bool:
    return (
        name in _TURNS
        or name in (_CHOICE, "gen_ai.client.inference.operation.details")
        or any(key in attributes for key in _WHOLE + _EARLIEST)
    )


def take_events(content: Content, entries: Iterable[Entry]) -> None:
    """Fill the sides of `content` that are still empty."""
    turns: list[Message] = []
    choices: list[Message] = []
    for name, attributes, body in entries:
        if name in _TURNS:
            turns.append(_message(_fields(attributes, body), _TURNS[name]))
        elif name == _CHOICE:
            choices.append(_choice(_fields(attributes, body)))
        else:
            take_conventions(content, attributes)
            take_conventions(content, mapping(body))
    if not content.inputs and not all(turn.is_empty for turn in turns):
        content.inputs, content.input_fault = turns, ""
    if not content.outputs and any(choice.thought or not choice.is_empty for choice in choices):
        content.outputs, content.output_fault = choices, ""


def take_conventions(content: Content, attributes: Mapping[str, Any]) -> None:
    """Read the GenAI conventions' own attributes, wherever they are."""
    content.take_messages(attributes.get(_WHOLE[0]), attributes.get(_WHOLE[1]))
    prompt, completion = attributes.get(_EARLIEST[0]), attributes.get(_EARLIEST[1])
    if not content.inputs and (listed := text_lists.prompt(prompt)):
        content.inputs, content.input_fault, content.lists_texts = listed, "", True
    if content.lists_texts and not content.outputs:
        content.outputs = text_lists.completion(completion) or []
    content.take_input(prompt)
    content.take_output(completion)
    if not content.system and not is_blank(system := attributes.get(_WHOLE[2])):
        found = parse(system)
        content.system = shapes.text_of(found) or (as_text(system) if isinstance(found, dict) else "")


def _fields(attributes: Mapping[str, Any], body: Any) -> dict[str, Any]:
    """A log record has the message in its body; a span event has it in attributes, some of them JSON."""
    if found := mapping(body) or mapping(attributes.get("gen_ai.event.content")):
        return found
    if isinstance(body, str) and body:
        return {"content": body}
    fields = dict(attributes)
    for key in ("content", "message"):
        parsed = parse(fields.get(key))
        if shapes.is_message(parsed) if key == "message" and isinstance(parsed, dict) else _are_parts(parsed):
            fields[key] = parsed
    return fields


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and any(not m.is_empty for m in bodies.request(value) or ())


def _message(fields: dict[str, Any], role: str) -> Message:
    inner = fields.get("content")
    if is_blank(inner) and isinstance(inner, str):
        fields = {**fields, "content": None}
    return shapes.message(inner if shapes.is_message(inner) and isinstance(inner, dict) else fields, role)


def _choice(fields: dict[str, Any]) -> Message:
    inner = fields.get("message")
    if isinstance(inner, dict):
        return _message({"tool_calls": fields.get("tool_calls"), **inner}, "assistant")
    return _message(fields if inner is None else {"content": inner}, "assistant")
