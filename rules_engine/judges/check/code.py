"""Users' Python as a kind of judge. Each rule has a sandbox of its own, so that it holds up no other."""

import asyncio
import re
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from rules_engine.formats import clip
from rules_engine.judges.check.kind import BatchJudge, CheckKind, reply_of
from rules_engine.judges.check.requests import CheckFailed, CheckRequest, CheckTimedOut
from rules_engine.judges.connection import Connection
from rules_engine.judges.judge import Judge, JudgeError, JudgeReply, TryLater
from rules_engine.judges.provider import Provider
from rules_engine.rules.render import Rendering
from rules_engine.rules.rule import Revision
from rules_engine.rules.variables import Subject
from rules_engine.rules.verdict import MOST_BESIDE, NamedScore
from rules_engine.spans import inner_json
from rules_engine.spans.text import clean_text

#: After this many timeouts in one batch, the rest of it waits, so that the rule can be paused first.
TIMEOUTS_BEFORE_PAUSE = 5
_LONGEST_COMMENT = 4000
_RETURNS = "Return True, False, a number from 0 to 1, None, or an EvaluationResult."


class _CodeJudge(BatchJudge):
    def __init__(self) -> None:
        from rules_engine.judges.check.sandbox import Sandbox  # Only those who have code pay for Monty.

        super().__init__()
        self._sandbox = Sandbox()

    def run(self, requests: list[CheckRequest]) -> list[JudgeReply | JudgeError]:
        results: list[JudgeReply | JudgeError] = []
        timeouts = 0
        for request in requests:
            stopped = timeouts >= TIMEOUTS_BEFORE_PAUSE
            results.append(TryLater("its code keeps timing out") if stopped else self._run_one(request))
            timeouts += isinstance(results[-1], CheckTimedOut)
        return results

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._sandbox.close))
        await super().close()

    def _run_one(self, request: CheckRequest) -> JudgeReply | JudgeError:
        began, printed = time.perf_counter(), ""
        try:
            result, printed = self._sandbox.evaluate(request.source_code, *_context(request))
            return reply_of(request, _scores(result), began, printed)
        except CheckFailed as error:
            error.raw = error.raw or printed
            return error


class CodeKind(CheckKind):
    name = "code"
    providers: ClassVar[Mapping[str, Provider]] = {"code": Provider("Python")}

    def prepare(self, revision: Revision, subject: Subject, model: str) -> Rendering:
        values = subject.read(revision.sources)
        blanks = dict.fromkeys(revision.sources, "")
        return Rendering(
            values,
            {},
            CheckRequest("python", {**blanks, **values}, revision.params, revision.template.source_code),
        )

    def open(self, connection: Connection, environ: Mapping[str, str]) -> Judge:
        return _CodeJudge()

    def check(self, revision: Revision) -> None:
        """Any settings of the declared types will do."""


def _context(request: CheckRequest) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of `ctx`, and those of `ctx.observation`."""
    fields = dict(request.values)
    for name in fields.keys() & {"attributes", "metadata"}:
        fields[name] = inner_json.mapping(fields[name])
    for name in fields.keys() & {"tool_calls", "tools"}:
        fields[name] = inner_json.sequence(fields[name])
    if "duration_ms" in fields:
        fields["duration_ms"] = (
            float(text) if re.fullmatch(r"\d+(\.\d+)?", text := str(fields["duration_ms"])) else None
        )
    observation = {
        "input": fields.get("input") or None,
        "output": fields.get("generation") or fields.get("output") or None,
        **{name: fields.get(name) for name in ("metadata", "tool_calls")},
    }
    return fields | {"params": dict(request.params), "experiment": None}, observation


def _scores(result: Any) -> list[NamedScore]:
    if result is None:
        return []
    if isinstance(result, int | float):
        if not 0 <= result <= 1:
            raise CheckFailed(f"The code returned a number that is not from 0 to 1. {_RETURNS}")
        return [_score({"value": result})]
    listed = _fields(result).get("scores")
    if not isinstance(listed, list | tuple):
        raise CheckFailed(f"The code returned a {getattr(result, 'name', type(result).__name__)}. {_RETURNS}")
    if not 1 <= len(listed) <= MOST_BESIDE + 1:
        raise CheckFailed(f"The result has {len(listed):,} scores. Give 1 to {MOST_BESIDE + 1}.")
    first, *others = map(_fields, listed)
    if not all(isinstance(each.get("name"), str) and each["name"].strip() for each in others):
        raise CheckFailed("Each score after the first needs a name.")
    return [] if first.get("value", "") is None else [_score(each) for each in (first, *others)]


def _fields(value: Any) -> Mapping[str, Any]:
    """The attributes of an object of the sandbox, or the entries of a dict."""
    found: Mapping[str, Any] = value if isinstance(value, dict) else getattr(value, "attributes", {})
    return found


def _score(fields: Mapping[str, Any]) -> NamedScore:
    name, comment = (clean_text(str(fields.get(key) or "")) for key in ("name", "comment"))
    value, comment = fields.get("value"), clip(comment, _LONGEST_COMMENT)
    if isinstance(value, str):
        return NamedScore(name[:200], clean_text(value[:2000]), "CATEGORICAL", comment)
    if not (isinstance(value, int | float) and abs(value) < 1e300):
        raise CheckFailed(f"The value of the score {name[:50]!r} is not a boolean, a number or text.")
    boolean = isinstance(value, bool) or (fields.get("data_type") == "BOOLEAN" and value in (0, 1))
    return NamedScore(name[:200], float(value), "BOOLEAN" if boolean else "NUMERIC", comment)
