"""The managed checks. Each gives what is wrong with a target and where, or nothing."""

import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, NamedTuple, cast

import orjson

from rules_engine.errors import Invalid
from rules_engine.formats import clip
from rules_engine.judges.check.requests import CheckTimedOut
from rules_engine.rules import patterns, personal_data
from rules_engine.rules.params import Param, ParamType
from rules_engine.rules.spelling import suggest
from rules_engine.rules.target import Scope
from rules_engine.rules.template import MANAGED_PREFIX, Template
from rules_engine.spans import inner_json
from rules_engine.spans.call_details import tools_in
from rules_engine.spans.text import as_text

_PREFIX, _SUFFIX = f"{MANAGED_PREFIX}code-", "-v1"
#: A call that failed has no reply, and is checked as an empty one.
_REPLY = {"generation": True, "error": False}
_KIND_WORDS = {
    "email": "an email address",
    "phone": "a phone number",
    "card": "a card number",
    "iban": "an IBAN",
    "ip": "an IP address",
    "secret": "a secret",
}

Values = Mapping[str, Any]


class ManagedCheck(NamedTuple):
    template: Template
    run: Callable[..., str]


#: By their templates' ids.
CHECKS: dict[str, ManagedCheck] = {}


def _managed(
    name: str, reads: Mapping[str, bool], *params: Param, scope: Scope = "span"
) -> Callable[[Callable[..., str]], Callable[..., str]]:
    """Registers a function of the variables and the settings. Its docstring is the template's description."""

    def register(run: Callable[..., str]) -> Callable[..., str]:
        key = _PREFIX + run.__name__.replace("_", "-") + _SUFFIX
        about: dict[str, Any] = {
            "description": run.__doc__ or "",
            "category": "check",
            "score_type": "boolean",
        }
        template = Template(
            key, name, "", type="code", state=reads, params=list(params), scope=scope, **about
        )
        CHECKS[key] = ManagedCheck(template, run)
        return run

    return register


def _param(name: str, kind: ParamType, description: str, **more: Any) -> Param:
    label = name.replace("_", " ").capitalize()
    return cast(Param, {"name": name, "type": kind, "label": label, "description": description, **more})


def check_settings(params: Values) -> None:
    """Raises `Invalid` for settings of the right types with which a check cannot work."""
    if params.get("schema") is not None:
        from rules_engine.judges.check.json_schema import checked_schema

        checked_schema(params["schema"], "params.schema")
    if "pattern" in params:
        patterns.compiled(params["pattern"], "params.pattern")
    for first, second in (("required", "forbidden"), ("min", "max")):
        if first in params and params[first] in (None, []) and params[second] in (None, []):
            raise Invalid(f"params.{first}", "is not set, so nothing could fail", f"Set it, or {second}.")
    for name, value in params.items():
        if name in ("required", "forbidden") and value and ("" in value or len(value) > 1000):
            raise Invalid(f"params.{name}", "has an empty keyword, or more than 1,000")
        if name == "kinds" and not value:
            raise Invalid("params.kinds", "is empty, so nothing could fail")
        if name in ("min", "max", "max_ms", "max_repeats") and (value or 0) < 0:
            raise Invalid(f"params.{name}", "is below 0")
    if params.get("max") is not None and (params["min"] or 0) > params["max"]:
        raise Invalid("params.max", "is below min")


@_managed("JSON validity", _REPLY, _param("schema", "json", "A JSON Schema. Without one, any JSON passes."))
def json_validity(values: Values, schema: Any) -> str:
    """Whether the reply is JSON, and fits a schema."""
    try:
        parsed = orjson.loads(_reply(values))
    except orjson.JSONDecodeError as error:
        fenced = " It stands in a Markdown fence." if _reply(values).lstrip().startswith("```") else ""
        return f"The reply is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}.{fenced}"
    if schema is None:
        return ""
    from rules_engine.judges.check.json_schema import checked_schema, violation

    broken = violation(checked_schema(schema, "params.schema"), parsed)
    return broken and f"The reply breaks the schema {broken}."


@_managed(
    "Keyword check",
    _REPLY,
    _param("required", "string_list", "What the reply must hold."),
    _param("forbidden", "string_list", "What it must not hold."),
    _param(
        "mode",
        "enum",
        "Whether all of the required are needed, or any.",
        options=["all", "any"],
        default="all",
    ),
    _param("case_sensitive", "boolean", "Whether letter case counts.", default=False),
)
def keyword_check(
    values: Values, required: list[str] | None, forbidden: list[str] | None, mode: str, case_sensitive: bool
) -> str:
    """Whether the reply has the words that it must have, and none that it must not."""
    fold = str if case_sensitive else str.casefold
    text, required = fold(_reply(values)), required or []
    faults = [
        f"The reply has {word!r}, at character {at + 1:,}."
        for word in forbidden or ()
        if (at := text.find(fold(word))) >= 0
    ]
    missing = [word for word in required if fold(word) not in text]
    if missing and (mode == "all" or missing == required):
        faults.insert(0, f"The reply lacks {', '.join(map(repr, missing[:10]))}.")
    return " ".join(faults[:10])


@_managed(
    "Regex match",
    _REPLY,
    _param("pattern", "string", "In RE2 syntax. It may match anywhere in the reply.", required=True),
    _param("must_match", "boolean", "Off, a match fails.", default=True),
)
def regex_match(values: Values, pattern: str, must_match: bool) -> str:
    """Whether the reply matches a regular expression."""
    match = patterns.compiled(pattern, "params.pattern").search(_reply(values))
    if must_match:
        return "" if match else f"The reply does not match {clip(pattern, 200)}"
    return f"The reply matches {clip(pattern, 200)} at character {match.start() + 1:,}." if match else ""


@_managed(
    "PII leak",
    _REPLY | {"query": False, "user_messages": False},
    _param(
        "kinds",
        "string_list",
        "What to look for.",
        options=list(personal_data.KINDS),
        default=[kind for kind in personal_data.KINDS if kind != "ip"],
    ),
)
def pii_leak(values: Values, kinds: list[str]) -> str:
    """Whether the reply has no contact details, account numbers or secrets that the user did not give."""
    if not (found := personal_data.find(_reply(values), kinds)):
        return ""
    own = "\n".join(as_text(values.get(name, "")) for name in ("query", "user_messages"))
    given, digits = {each.value for each in personal_data.find(own, kinds)}, re.sub(r"[ ().-]", "", own)
    leaked = (each for each in found if each.value not in given and each.value not in digits)
    places = [f"{_KIND_WORDS[each.kind]} at character {each.start + 1:,}" for each in islice(leaked, 10)]
    return f"The reply has {', '.join(places)}, which the user did not give." if places else ""


@_managed("Exact match", _REPLY | {"ground_truth": True})
def exact_match(values: Values) -> str:
    """Whether the reply is the expected output, apart from white space at its ends."""
    reply, expected = _reply(values).strip(), as_text(values["ground_truth"]).strip()
    if reply == expected:
        return ""
    at = next(
        (n for n, (a, b) in enumerate(zip(reply, expected, strict=False)) if a != b),
        min(len(reply), len(expected)),
    )
    return f"At character {at + 1:,}, the reply has {reply[at : at + 40]!r} for {expected[at : at + 40]!r}."


@_managed(
    "Length",
    _REPLY,
    _param("min", "integer", "The fewest characters."),
    _param("max", "integer", "The most characters."),
)
def length(values: Values, **bounds: int | None) -> str:
    """Whether the reply is neither too short nor too long."""
    size, least, most = len(_reply(values)), bounds["min"], bounds["max"]
    if least is not None and size < least:
        return f"The reply has {size:,} characters, fewer than {least:,}."
    return (
        f"The reply has {size:,} characters, more than {most:,}." if most is not None and size > most else ""
    )


@_managed(
    "Latency", {"duration_ms": True}, _param("max_ms", "number", "The most milliseconds.", required=True)
)
def latency(values: Values, max_ms: float) -> str:
    """Whether the call was quick enough."""
    took = float(values["duration_ms"])
    return f"It took {took:,.0f} ms, more than {max_ms:,g}." if took > max_ms else ""


@_managed(
    "Call error",
    dict.fromkeys(("error", "cut_off", "duration_ms"), False),
    _param("max_ms", "number", "If it is set, a slower call fails too."),
)
def call_error(values: Values, max_ms: float | None) -> str:
    """Whether the call ended with no error, and its reply was not cut off."""
    if "error" in values:
        return f"The call failed: {values['error']}"
    if "cut_off" in values:
        return f"The reply was cut off, with the finish reason {values['cut_off']}."
    return latency(values, max_ms) if max_ms is not None and "duration_ms" in values else ""


@_managed("Tool arguments", {"tool_calls": False, "tools": False})
def tool_arguments(values: Values) -> str:
    """Whether each tool call names a declared tool, and fits its schema."""
    from rules_engine.judges.check.json_schema import checked_schema, violation

    offered, deadline = dict(tools_in(values.get("tools"))), time.monotonic() + 2
    for number, (name, arguments) in enumerate(_tool_calls(values), 1):
        call = f"Call {number}, of {clip(name, 80)!r},"
        if time.monotonic() > deadline:
            raise CheckTimedOut("The tools' schemas took too long on these calls.")
        if name not in offered:
            return f"{call} names no declared tool. {suggest(name, list(offered)[:30])}"
        if isinstance(arguments, str):
            return f"{call} has arguments that are not JSON."
        if offered[name] and (
            broken := violation(
                checked_schema(_lower_types(offered[name]), f"The schema of {name}"), arguments
            )
        ):
            return f"{call} breaks its schema {broken}."
    return ""


@_managed(
    "Tool loop",
    {"tool_calls": False},
    _param("max_repeats", "integer", "How often one call may be made.", default=3),
    scope="trace",
)
def tool_loop(values: Values, max_repeats: int) -> str:
    """Whether an agent keeps from making the same call, with the same arguments, again and again."""
    calls = [(name, orjson.dumps(given, option=orjson.OPT_SORT_KEYS)) for name, given in _tool_calls(values)]
    for call, times in Counter(calls).most_common(1):
        if times > max_repeats:
            return (
                f"{clip(call[0], 80)!r} was called {times} times with the same arguments, first as call "
                f"{calls.index(call) + 1}."
            )
    return ""


def _reply(values: Values) -> str:
    return as_text(values.get("generation", ""))


def _tool_calls(values: Values) -> list[tuple[str, Any]]:
    listed = (inner_json.mapping(call) for call in inner_json.sequence(values.get("tool_calls")))
    calls = (inner_json.mapping(call.get("function")) or call for call in listed)
    return [(as_text(call.get("name")), inner_json.parse(call.get("arguments")) or {}) for call in calls]


def _lower_types(schema: Any) -> str:
    """Gemini writes a schema's types in capitals."""
    return re.sub(r'"type":"[A-Z]+"', lambda match: match[0].lower(), as_text(schema))
