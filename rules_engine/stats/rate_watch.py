"""A sequential test of whether a pass rate is below a line, which takes one verdict at a time.

It is a CUSUM of the log likelihood ratio between two rates that lie on either side of the line. So evidence
grows, on average, exactly while the true rate is on the other side from what the watch last said.
"""

import math
from dataclasses import dataclass

#: The ratio between the two rates' odds of a failure.
_ODDS_RATIO = 1.85
#: The evidence that raises an alert, and the evidence that ends one.
_TO_ALERT, _TO_RECOVER = 9.0, 6.0
#: The usual rate is that of about this many verdicts. A drop is looked for once it rests on the fewest.
USUAL_VERDICTS, FEWEST_USUAL = 5000, 200


@dataclass(slots=True)
class RateWatch:
    """Stored as JSON under these field names."""

    alerting: bool = False
    evidence: float = 0.0
    #: The verdicts that make the evidence, and the time of the first of them.
    passed: int = 0
    judged: int = 0
    since: float = 0.0
    #: The same three for the verdicts that last changed `alerting`.
    case: tuple[int, int, float] = (0, 0, 0.0)
    #: The verdicts from before the evidence and outside alerts. Older ones count for less.
    usual_passed: float = 0.0
    usual_judged: float = 0.0

    @property
    def usual_rate(self) -> float | None:
        return self.usual_passed / self.usual_judged if self.usual_judged >= FEWEST_USUAL else None

    def observe_below(self, passed: bool, at: float, line: float) -> None:
        self._observe(passed, at, line, _ODDS_RATIO)

    def observe_drop(self, passed: bool, at: float, drop: float) -> None:
        """Watches the line that lies `drop` under the usual rate."""
        if (usual := self.usual_rate) is None:
            return self.remember(passed, 1)
        # The usual rate is itself an estimate, and one that is too high would raise false alarms.
        usual = min(usual - math.sqrt(usual * (1 - usual) / self.usual_judged), 1 - 1e-6)
        if (line := usual - drop) <= 0:
            return self.remember(passed, 1)
        # The better of the two rates is never above the usual one, or steady traffic would look suspect.
        closest = ((1 - line) / line * usual / (1 - usual)) ** 2
        return self._observe(passed, at, line, min(_ODDS_RATIO, closest))

    def remember(self, passed: float, judged: float) -> None:
        """Adds verdicts to the usual rate."""
        if judged:
            kept = min(1.0, max(USUAL_VERDICTS - judged, 0) / max(self.usual_judged, 1))
            scale = min(1.0, USUAL_VERDICTS / judged)
            self.usual_passed = self.usual_passed * kept + passed * scale
            self.usual_judged = self.usual_judged * kept + judged * scale

    def _observe(self, passed: bool, at: float, line: float, odds_ratio: float) -> None:
        self.since = min(self.since, at) if self.judged else at
        self.passed, self.judged = self.passed + passed, self.judged + 1
        step = math.log(odds_ratio) * (line - passed)
        self.evidence += -step if self.alerting else step
        if self.evidence >= (_TO_RECOVER if self.alerting else _TO_ALERT):
            self.alerting, self.case = not self.alerting, (self.passed, self.judged, self.since)
        elif self.evidence > 0:
            return
        elif not self.alerting:
            self.remember(self.passed, self.judged)
        self.evidence, self.passed, self.judged = 0.0, 0, 0
