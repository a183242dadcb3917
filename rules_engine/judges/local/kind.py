"""The local judge: a decision judge that runs on this machine, and costs nothing."""

from collections.abc import Mapping

from rules_engine.judges.connection import Connection
from rules_engine.judges.decision.kind import DecisionKind
from rules_engine.judges.judge import Judge
from rules_engine.judges.local import prompt
from rules_engine.judges.local.judge import DEFAULT_MODEL, LocalJudge
from rules_engine.judges.provider import Provider
from rules_engine.rules.questions import Question

_PROVIDERS = {"local": Provider("Local model", default_model=DEFAULT_MODEL)}


class LocalKind(DecisionKind):
    providers = _PROVIDERS

    def open(self, connection: Connection, environ: Mapping[str, str]) -> Judge:
        return LocalJudge(connection.timeout_seconds or self.providers[connection.provider].timeout_seconds)

    async def price(
        self, connection: Connection, environ: Mapping[str, str], model: str, tokens: int, reply_tokens: int
    ) -> float:
        return 0.0

    def question_warnings(self, question: Question) -> list[str]:
        return prompt.warnings(question)
