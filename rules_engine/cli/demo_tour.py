"""What the demo does with its server. It uses only the public API, as a user's own script could."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from rich.text import Text

from rules_engine.cli import demo_traffic
from rules_engine.cli.client import Client
from rules_engine.cli.demo_traffic import SampleChat
from rules_engine.cli.terminal import out, plain, say
from rules_engine.errors import Unavailable
from rules_engine.judges.kinds import PROVIDERS
from rules_engine.judges.local import judge, process

_T = TypeVar("_T")

_RELEVANCE = "oodle-managed-relevance-v1"
_OTHER_WORDS = "Is the information that {{query}} asks for given in {{generation}}?"
#: The local model is seldom very sure, and the last stage has nobody to pass its doubts to.
_LAST_LOCAL_GATE = 0.3
_LOOK_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class _Stage:
    provider: str
    connection_id: str
    rule_id: str


async def tour(url: str, key: str, *, keep_serving: bool) -> None:
    first = "typesafe" if _has_key("typesafe") else "local"
    second = next(filter(_has_key, ("openai", "anthropic", "google")), first)
    _introduce(url, first, second)
    if "local" in (first, second):
        await _aside(partial(process.prepare, judge.DEFAULT_MODEL))
    with Client(url, key) as client:
        stages = await _aside(partial(_set_up, client, first, second))
        sent = await _aside(partial(demo_traffic.send, url, key, demo_traffic.conversations()))
        say(f"Sent {len(sent)} conversations over OTLP. Does each reply answer its question?\n")
        shown: set[str] = set()
        while not await _aside(partial(_show_new_scores, client, stages, sent, shown)):  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)
        await _aside(partial(_sum_up, client, stages, sent))
    if keep_serving:
        _suggest(url, stages[0].rule_id, key)


def _has_key(provider: str) -> bool:
    return bool(os.environ.get(PROVIDERS[provider].key_variable, "").strip())


def _introduce(url: str, first: str, second: str) -> None:
    def name(provider: str) -> str:
        if provider == "local":
            return f"the local model, {judge.DEFAULT_MODEL}"
        label = "Jev" if provider == "typesafe" else provider
        return f"{label}, with the key in {PROVIDERS[provider].key_variable}"

    say(f"spanjudge is running. Its console is at {url}\n", "bold")
    say(f"First stage:  {name(first)}")
    say(f"When unsure:  {name(second)}{', asked in other words' if first == second else ''}")
    if first == "local":
        say("The local model needs no key, but it is a weak judge, and its first use downloads 1 GB.", "dim")
        say("For good judges, set TYPESAFE_API_KEY, and OPENAI_API_KEY or ANTHROPIC_API_KEY.", "dim")
    say()


def _set_up(client: Client, first: str, second: str) -> list[_Stage]:
    def ensure(path: str, body: dict[str, Any]) -> str:
        """A database that was kept has these already."""
        known = next((item for item in client.pages(path) if item["name"] == body["name"]), None)
        if known is None:
            return str(client.call("POST", path, body)["id"])
        return str(client.call("PUT" if "provider" in body else "PATCH", f"{path}/{known['id']}", body)["id"])

    def stage(provider: str, name: str, template_id: str, **settings: Any) -> _Stage:
        # A connection of its own lets an escalation be judged while the first stage is still busy.
        connection = {"name": f"{name} ({provider})", "provider": provider}
        connection_id = ensure(
            "/llm-connections", connection | ({"maxConcurrency": 1} if provider == "local" else {})
        )
        rule = {"name": name, "evaluatorId": template_id, "llmConnectionId": connection_id, **settings}
        return _Stage(
            provider, connection_id, ensure("/evaluation-rules", rule | {"maxInvocationsPerHour": 1000})
        )

    opening = stage(first, "Relevance", _RELEVANCE)
    template_id, params = _RELEVANCE, None
    if first == second:
        template_id = ensure("/eval-templates", {"name": "Relevance, in other words", "prompt": _OTHER_WORDS})
        params = {"decision": {"confidence": _LAST_LOCAL_GATE}} if second == "local" else None
    return [
        opening,
        stage(second, "Second opinion", template_id, dependsOnRuleIds=[opening.rule_id], modelParams=params),
    ]


def _show_new_scores(
    client: Client, stages: list[_Stage], sent: dict[str, SampleChat], shown: set[str]
) -> bool:
    """Returns whether all is judged."""
    waiting = client.call("GET", "/evaluations", status="pending", limit=1)["data"]
    for score in reversed(client.call("GET", "/v2/scores", limit=2000)["data"]):
        if score["id"] not in shown and score["traceId"] in sent:
            shown.add(score["id"])
            out.print(
                _line(score, sent[score["traceId"]]), no_wrap=out.is_terminal, soft_wrap=not out.is_terminal
            )
    for stage in stages:
        connection = client.call("GET", f"/llm-connections/{stage.connection_id}")
        if connection["statusReason"]:
            variable = PROVIDERS[stage.provider].key_variable
            remedy = f" Mend that, or unset {variable} to use another judge." if variable else ""
            if connection["status"] == "paused":
                raise Unavailable(
                    f"{connection['name']} cannot be used: {connection['statusReason']}.{remedy}"
                )
            if connection["statusReason"] not in shown:
                shown.add(connection["statusReason"])
                say(f"Still trying {connection['name']}: {connection['statusReason']}.{remedy}", "yellow")
    return not waiting


def _line(score: dict[str, Any], conversation: SampleChat) -> Text:
    if score["status"]:
        return plain(f"{score['name']:<15} error: {score['errorMessage']}", "red")
    word, colour = {True: ("pass", "green"), False: ("fail", "red"), None: ("unsure", "yellow")}[
        score["passed"]
    ]
    word += ", escalated" if score["escalated"] else ""
    query, reply = conversation.turns[-2:]
    line = plain(f"{score['name']:<15}{score['value']:.2f} ") + plain(f"{word:<18}", colour) + plain(query)
    line += plain(f"  {reply}", "dim")
    line.overflow = "ellipsis"
    return line


def _sum_up(client: Client, stages: list[_Stage], sent: dict[str, SampleChat]) -> None:
    verdicts = [row for row in client.pages("/verdicts", ruleId=stages[0].rule_id) if row["traceId"] in sent]
    passed = [row["passed"] for row in verdicts]
    first, second = (sum(row["decidedBy"] == stage.rule_id for row in verdicts) for stage in stages)
    say(
        f"\n{passed.count(True)} passed, {passed.count(False)} failed, {passed.count(None)} undecided.",
        "bold",
    )
    say(f"The first stage decided {first}, and the second {second} of those that were escalated to it.")


def _suggest(url: str, rule_id: str, key: str) -> None:
    header = ' -H "X-API-Key: $SPANJUDGE_API_KEY"' if key else ""
    say("\nThe server is still running. Try next:", "bold")
    say(f"  Open the console      {url}")
    say(f"  Send your own spans   export OTEL_EXPORTER_OTLP_ENDPOINT={url}")
    say("                        export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
    say(f"  List unsure scores    curl{header} '{url}/api/public/v2/scores?unsure=true'")
    say(f"  See final verdicts    curl{header} '{url}/api/public/verdicts?ruleId={rule_id}'")
    say("Press Ctrl-C to stop.")


async def _aside(work: Callable[[], _T]) -> _T:
    """In a daemon thread, so that Ctrl-C need not wait for a download to end."""
    future: Future[_T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
