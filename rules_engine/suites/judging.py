"""Which judge a test gets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rules_engine.errors import Invalid
from rules_engine.judges.connection import Connection
from rules_engine.judges.kinds import connection_kind, provider_of
from rules_engine.judges.providers import endpoint, key_source, model_for
from rules_engine.rules.spelling import suggest
from rules_engine.schemas.reports import JudgeOrigin, JudgeUsed
from rules_engine.store.configuration import LOST_SECRET, StoredConnection
from rules_engine.suites.definition import Definition

#: These stand in where users have made no connection. A server stores one when a test first needs it.
LOCAL = Connection("0b1d5f0e-6c1a-4d0b-9a52-10ca10000001", "local", "local", max_concurrency=4)
ENVIRONMENT = Connection("0b1d5f0e-6c1a-4d0b-9a52-7e5afe000002", "TYPESAFE_API_KEY", "typesafe")

_NO_KEY = "No key was found. Set TYPESAFE_API_KEY, make a typesafe connection the default, or name one."


@dataclass(frozen=True, slots=True)
class ChosenJudge:
    source: JudgeOrigin
    #: Which judge and whose key, or why there is none.
    description: str
    connection: Connection | None = None

    def model(self, test: Definition, environ: Mapping[str, str]) -> str:
        if self.connection is None:
            return ""
        named = test.evaluator.model if self.connection.provider == "typesafe" else ""
        return named or model_for(self.connection, environ)

    def used(self, test: Definition, environ: Mapping[str, str]) -> JudgeUsed:
        return JudgeUsed(source=self.source, description=self.description, model=self.model(test, environ))

    def warnings(self, test: Definition) -> list[str]:
        if self.connection is None:
            return []
        return [
            f"The local judge tends to misread {criterion.label}. Ask a yes/no question, the positive way."
            for criterion in test.criteria
            if connection_kind(self.connection).question_warnings(criterion.decision.question(criterion.text))
        ]


def choose_judge(named: str, stored: Iterable[StoredConnection], environ: Mapping[str, str]) -> ChosenJudge:
    """The named connection, the default typesafe one, or the environment's key. A bad name is `Invalid`."""
    connections = list(stored)
    if named:
        return _with_key("named", _find(named, connections), environ)
    for candidate in connections:
        if candidate.connection.provider == "typesafe" and candidate.connection.is_default:
            return _with_key("default", candidate, environ)
    if key_source(ENVIRONMENT, environ) == "none":
        return ChosenJudge("none", _NO_KEY)
    return ChosenJudge("environment", "The key in TYPESAFE_API_KEY.", ENVIRONMENT)


def current_judge(named: str, stored: Iterable[StoredConnection], environ: Mapping[str, str]) -> ChosenJudge:
    """The judge of a stored test, whose connection may have been deleted or renamed since."""
    try:
        return choose_judge(named, stored, environ)
    except Invalid as error:
        return ChosenJudge("none", f"The test's connection cannot be used: {error.problem}. {error.remedy}")


def _find(named: str, connections: list[StoredConnection]) -> StoredConnection:
    found = [
        candidate
        for candidate in connections
        if named in (candidate.connection.id, candidate.connection.name)
    ]
    found = [candidate for candidate in found if candidate.connection.id != LOCAL.id] or found
    if not found and named == LOCAL.name:
        return StoredConnection(LOCAL, None, "", 0.0, 0.0, 0.0)
    if not found:
        names = [*(candidate.connection.name for candidate in connections), LOCAL.name]
        raise Invalid("connection", f"there is no connection {named!r}", suggest(named, names))
    if len(found) > 1:
        raise Invalid("connection", f"{len(found)} connections are named {named!r}", "Give the id of one.")
    if not connection_kind(found[0].connection).reads_decision:
        raise Invalid("connection", f"{named!r} is a chat judge", "A test needs a typesafe or local one.")
    if not connection_kind(found[0].connection).any_question:
        raise Invalid("connection", f"{named!r} answers only its own question", "Name another.")
    return found[0]


def _with_key(source: JudgeOrigin, stored: StoredConnection, environ: Mapping[str, str]) -> ChosenJudge:
    connection = stored.connection
    subject = f"The {'default ' if source == 'default' else ''}connection {connection.name!r}"
    if not provider_of(connection).hosted:
        return ChosenJudge(source, "The local model, which needs no key.", connection)
    if stored.secret_lost:
        return ChosenJudge("none", f"{subject} cannot be used. {LOST_SECRET}")
    key = "stored" if connection.custom_headers else key_source(connection, environ)
    if key == "none" and provider_of(connection).runs(endpoint(connection, environ)):
        return ChosenJudge("none", f"{subject} has no key. Give it one, or set TYPESAFE_API_KEY.")
    whose = {"stored": "its own key", "environment": "the key in TYPESAFE_API_KEY", "none": "no key"}[key]
    return ChosenJudge(source, f"{subject}, with {whose}.", connection)
