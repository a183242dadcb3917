"""From a rule and its subject to the request that a judge gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rules_engine.rules.questions import ChatRequest, DecisionRequest, Request
from rules_engine.rules.rule import Revision
from rules_engine.rules.variables import Subject

REPLY_FORMAT = (
    'Reply with one JSON object and nothing else: {"reasoning": "<a short justification>", '
    '"score": <a number from 0 to 1>}'
)


@dataclass(frozen=True, slots=True)
class Rendering:
    #: The variables that are not blank.
    values: Mapping[str, Any]
    #: Why each required variable has no value.
    missing: Mapping[str, str]
    #: None when a variable is missing.
    request: Request | None = None
    #: True when a filter in the prompt shortened a value.
    truncated: bool = False

    @property
    def skip_reason(self) -> str:
        return " ".join(f"No value for {name}: {why.rstrip('.')}." for name, why in self.missing.items())


def render(revision: Revision, subject: Subject, *, decision: bool, default_model: str) -> Rendering:
    """`decision` says whether the rule's connection is a decision judge."""
    wording = revision.question if decision else revision.prompt
    shared = revision.template.state
    names = dict.fromkeys((*shared, *wording.variables))
    resolved = ((name, revision.sources[name].value(subject)) for name in names)
    values = {name: value for name, value in resolved if value is not None}
    if missing := wording.missing(values) + [name for name in shared if shared[name] and name not in values]:
        return Rendering(values, {name: revision.sources[name].why_missing(subject) for name in missing})
    model = revision.model or default_model
    if decision:
        instructions, named = wording.question(values)
        state = values if shared else named
        return Rendering(
            values, {}, DecisionRequest(model, state, (revision.decision.question(instructions),))
        )
    text, truncated = wording.fill(values)
    return Rendering(
        values, {}, ChatRequest(model, f"{text}\n\n{REPLY_FORMAT}", revision.chat_params), truncated
    )
