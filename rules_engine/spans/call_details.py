"""What checks read of a call besides its messages: its time, its error, and the tools that it was offered."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rules_engine.spans import inner_json
from rules_engine.spans.span import STATUS_ERROR, Span
from rules_engine.spans.text import as_text

#: The attributes in which dialects keep the offered tools, or a request that holds them.
_TOOL_LISTS = re.compile(r"(^|\.)(tools|tool\.definitions|tool\.json_schema)$")
_REQUESTS = re.compile(
    r"invocation_param|^request_data$|input\.value$|observation\.input$|spanInputs$|llm_request$|^gen_ai\.prompt$"
)
_FLAT_FUNCTION = re.compile(r"(llm\.request\.functions\.\d+)\.name")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_HOLDERS = (
    "tools",
    "functions",
    "function",
    "function_declarations",
    "functionDeclarations",
    "config",
    "toolConfig",
    "toolSpec",
    "kwargs",
)
_FINISH = re.compile(r"finish_?reasons?$|stop_?reason$", re.IGNORECASE)
_REPLIES = re.compile(
    r"output\.messages$|output\.value$|observation\.output$|spanOutputs$|llm_response$|^gen_ai\.completion$"
)
_CUT_OFF = r"(length|max_(output_)?tokens|model_context_window_exceeded)"
_CUT_OFF_WORD = re.compile(rf"\b{_CUT_OFF}\b", re.IGNORECASE)
_CUT_OFF_FIELD = re.compile(rf'(?<!\\)"(finish|stop)_?reason": ?"{_CUT_OFF}"', re.IGNORECASE)


def duration_ms(spans: Sequence[Span]) -> float | None:
    """From the first start to the last end. None for spans that were not timed."""
    timed = [span for span in spans if 0 < span.start_ns <= span.end_ns]
    return (
        (max(span.end_ns for span in timed) - min(span.start_ns for span in timed)) / 1e6 if timed else None
    )


def error(spans: Sequence[Span]) -> str | None:
    """How the first span that failed did so."""
    for span in spans:
        if span.status_code == STATUS_ERROR or span.attributes.get("error.type"):
            return (span.status_message or span.attributes.text("error.type") or "no message was recorded")[
                :500
            ]
    return None


def cut_off(spans: Sequence[Span]) -> str | None:
    """The reason for which a reply ended, if that is a limit on its length."""
    for attributes in (span.attributes for span in spans):
        for key in attributes:
            pattern = _CUT_OFF_WORD if _FINISH.search(key) else _REPLIES.search(key) and _CUT_OFF_FIELD
            if pattern and (found := pattern.search(as_text(attributes[key]))):
                return found[0].rstrip('"').rpartition('"')[2]
    return None


def offered_tools(spans: Sequence[Span]) -> list[dict[str, Any]]:
    """Each tool's `name`, and its `parameters` as a JSON Schema or None."""
    found: dict[str, Any] = {}
    for attributes in (span.attributes for span in spans):
        for key in attributes:
            tools: Iterable[tuple[str, Any]] = ()
            if flat := _FLAT_FUNCTION.fullmatch(key):
                tools = [
                    (as_text(attributes[key]), inner_json.mapping(attributes.get(f"{flat[1]}.parameters")))
                ]
            elif _TOOL_LISTS.search(key):
                tools = tools_in(attributes[key])
            elif _REQUESTS.search(key):
                request = inner_json.mapping(attributes[key])
                tools = tools_in({name: request[name] for name in _HOLDERS if name in request})
            for name, schema in tools:
                found[name] = found.get(name) or schema or None
    return [{"name": name, "parameters": schema} for name, schema in found.items()]


def tools_in(value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The names and schemas in a list of tools, as any provider writes it."""
    value = inner_json.parse(value) if depth < 8 else None
    if isinstance(value, list):
        for item in value:
            plain_name = isinstance(item, str) and re.fullmatch(r"[\w.-]+", item)
            yield from [(item, None)] if plain_name else tools_in(item, depth + 1)
    elif isinstance(value, dict) and isinstance(value.get("name"), str):
        schema = inner_json.mapping(next((value[key] for key in _SCHEMA_KEYS if key in value), None))
        yield value["name"], schema.get("json", schema)
    elif isinstance(value, dict):
        yield from tools_in([value[key] for key in _HOLDERS if key in value], depth + 1)


def metadata(spans: Sequence[Span]) -> dict[str, Any]:
    """What Langfuse calls an observation's metadata: an object of that name, or attributes under it."""
    found: dict[str, Any] = {}
    for key, value in spans[0].attributes.items() if spans else ():
        before, marker, name = key.partition("metadata")
        if marker and before[-1:] in ("", ".") and name[:1] in ("", "."):
            found |= {name[1:]: inner_json.unquote(value)} if name else inner_json.mapping(value)
    return found
