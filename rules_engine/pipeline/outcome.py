"""What one attempt at an evaluation came to."""

import logging
import random
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from rules_engine.judges.judge import Usage
from rules_engine.rules.questions import Answer, Declined, Request, Unreadable
from rules_engine.rules.reasons import ErrorCode, ReasonCode, SkipCode, WaitCode
from rules_engine.rules.rule import Revision
from rules_engine.rules.target import Target
from rules_engine.rules.verdict import Verdict, decide
from rules_engine.store.evaluations import Status
from rules_engine.store.tables.work import Evaluation

log = logging.getLogger(__name__)

LONGEST_RETRY_SECONDS = 300.0
#: At the longest interval, a little over a day.
MAX_ATTEMPTS = 400


class Outcome(NamedTuple):
    """A tuple, because it is copied at each step and a frozen dataclass is slow to copy."""

    evaluation: Evaluation
    revision: Revision
    #: What the judge is to be asked, its size in bytes, and whether a filter in the prompt shortened it.
    request: Request | None = None
    size: int = 0
    truncated: bool = False
    #: What recording needs to know of the spans, which are not kept while a call waits: their
    #: environment and, by each dependent rule's id and revision, why its filters refuse them, or None.
    environment: str = ""
    mismatches: Mapping[tuple[str, int], str | None] = MappingProxyType({})
    #: Pending means that it is put off until `not_before`.
    status: Status = "pending"
    code: ReasonCode = ""
    reason: str = ""
    not_before: float = 0.0
    verdict: Verdict | None = None
    called: bool = False
    #: This evaluation's share of the call.
    usage: Usage | None = None
    #: While it waits for a token: the cap by which its place in line was worked out.
    cap: int = 0

    @property
    def target(self) -> Target:
        return Target.of(self.evaluation.target)

    @property
    def finding(self) -> bool:
        return self.verdict.finding if self.verdict else self.status == "declined"

    def put_off(self, until: float, code: WaitCode, reason: str) -> "Outcome":
        return self._replace(not_before=until, code=code, reason=reason)

    def skipped(self, code: SkipCode, reason: str) -> "Outcome":
        return self._replace(status="skipped", code=code, reason=reason)

    def failed(self, code: ErrorCode, reason: str) -> "Outcome":
        return self._replace(status="error", code=code, reason=reason)

    def unread(self, error: Exception) -> "Outcome":
        """Ends an evaluation whose target could not be read, and logs why."""
        evaluation = self.evaluation
        log.error("Rule %s could not read %s", evaluation.rule_id, evaluation.target, exc_info=error)
        scope = self.revision.rule.scope
        return self.failed("internal", f"The {scope} could not be read ({type(error).__name__}).")

    def retried(self, at: float, reason: str) -> "Outcome":
        tried = self._replace(called=True)
        if self.evaluation.attempts + 1 >= MAX_ATTEMPTS:
            return tried.failed("unavailable", f"Given up after {MAX_ATTEMPTS} tries. {reason}")
        return tried.put_off(at, "retrying", reason)

    def answered(self, answer: Answer, usage: Usage, now: float) -> "Outcome":
        replied = self._replace(called=True, usage=usage)
        if isinstance(answer, Declined):
            return replied._replace(status="declined", code="declined", reason=answer.reason)
        if isinstance(answer, Unreadable):
            failure = replied.failed("unreadable", answer.reason)
            return (
                failure if self.evaluation.unreadable else failure._replace(status="pending", not_before=now)
            )
        verdict = decide(answer, self.revision.decision, self.revision.template)
        if self.truncated:
            verdict = replace(verdict, truncated=True)
        return replied._replace(status="scored", verdict=verdict)


def retry_delay(attempts: int, hint: float | None) -> float:
    """About a second at first, then twice as long each time, and never less than the host asks."""
    return max(min(2.0**attempts, LONGEST_RETRY_SECONDS) * random.uniform(0.75, 1.25), hint or 0.0)


def shares(usage: Usage, count: int) -> list[Usage]:
    """A shared call's tokens and cost in equal parts, which add up to the whole."""
    if count == 1:
        return [usage]

    def part(total: int | None, index: int) -> int | None:
        return None if total is None else total // count + (index < total % count)

    cost = None if usage.cost_usd is None else usage.cost_usd / count
    return [
        Usage(
            usage.model,
            usage.latency_ms,
            part(usage.input_tokens, i),
            part(usage.output_tokens, i),
            cost,
            usage.priced_by,
        )
        for i in range(count)
    ]
