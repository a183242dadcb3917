"""`spanjudge learn`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer

from rules_engine.cli.choosing import JsonOption, RuleArgument, rule_id_of
from rules_engine.cli.client import DEFAULT_URL, Client, UrlOption
from rules_engine.cli.terminal import say
from rules_engine.formats import money, percent


def register(app: typer.Typer) -> None:
    app.command()(learn)


def learn(
    rule: RuleArgument,
    source: Annotated[
        Literal["verdicts", "labels"], typer.Option("--from", help="What to learn from.")
    ] = "verdicts",
    target_error: Annotated[float, typer.Option(help="The share of sure verdicts that may be wrong.")] = 0.05,
    delta: Annotated[float, typer.Option(help="The chance that the promise fails.")] = 0.05,
    apply: Annotated[bool, typer.Option("--apply", help="Put it in front, if a gate is certified.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take the learned judge away.")] = False,
    as_json: JsonOption = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Train a small, free judge to answer before a rule's own. Exits with 1 if no gate is certified."""
    with Client(url, timeout=1900) as client:
        path = f"/evaluation-rules/{rule_id_of(client, rule)}/learn"
        if undo:
            client.call("DELETE", path)
            return say("The learned judge is taken away, and the original rule has its traffic back.")
        found = client.call(
            "POST", path, {"from": source, "targetError": target_error, "delta": delta, "apply": apply}
        )
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _describe(found)
    raise typer.Exit(found["confidence"] is None)


def _describe(found: Mapping[str, Any]) -> None:
    certified = found["confidence"] is not None
    say(found["explanation"], "green" if certified else "")
    facts = {
        "Examples": (
            f"{found['examples']:,}: {found['trainedOn']:,} to train, {found['certifiedOn']:,} to certify"
        ),
        "Accuracy": percent(found["accuracy"]),
    }
    if certified:
        facts[f"{found['measure'].capitalize()} bound"] = percent(found["errorBound"])
        facts["Saved per 1,000"] = money(found["savedPerThousandUsd"])
    for name, value in facts.items():
        say(f"  {name:<20}{value}")
    if certified:
        say("It now answers first. --undo takes it away." if found["ruleId"] else "--apply puts it in front.")
