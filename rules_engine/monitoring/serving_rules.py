"""The rules that serve a monitoring test, one for each criterion. Users never see them as rules."""

import uuid
from collections import Counter
from collections.abc import Collection, Mapping

from rules_engine.config.editing import Editor
from rules_engine.rules.rule import Rule
from rules_engine.rules.template import Template
from rules_engine.store import configuration, evaluations
from rules_engine.store.catalog import Catalog
from rules_engine.suites.criteria import Criterion
from rules_engine.suites.definition import Definition
from rules_engine.suites.judging import Choice

#: What the judge sees when no criterion has a placeholder, and whether a span without it is skipped.
_DEFAULT_STATE = {"query": False, "generation": True, "context": False}


def rule_ids(test_id: str, test: Definition) -> list[str]:
    """In the order of the criteria. An id follows the question, so verdicts stay until that changes."""
    seen: Counter[str] = Counter()
    ids = []
    for criterion in test.criteria:
        fingerprint = criterion.fingerprint(test_id, test.evaluator.model or "jev-latest")
        seen[fingerprint] += 1
        ids.append(str(uuid.uuid5(uuid.UUID(fingerprint), str(seen[fingerprint]))))
    return ids


def outdated(
    catalog: Catalog, test_id: str, test: Definition, choice: Choice, environ: Mapping[str, str]
) -> list[tuple[Rule, Template]]:
    """The rules that the test needs, and that the catalog lacks or holds in another form."""
    if choice.connection is None:
        return []
    state = dict.fromkeys(test.variables, False) or _DEFAULT_STATE
    wanted = []
    for rule_id, criterion in zip(rule_ids(test_id, test), test.criteria, strict=True):
        name = f"{test.name}: {criterion.label}"
        params = {"model": choice.model(test, environ), "decision": _decision(criterion)}
        rule = Rule(rule_id, name, rule_id, choice.connection.id, cap=0, model_params=params, test_id=test_id)
        template = Template(
            rule_id, name, criterion.text, higher_is_better=criterion.passes_above, state=state
        )
        current = catalog.rules.get(rule_id)
        connected = choice.connection.id in catalog.connections
        if not (current and connected and (current.rule, current.template) == (rule, template)):
            wanted.append((rule, template))
    return wanted


def update_rules(editor: Editor, test_id: str, test: Definition, choice: Choice) -> None:
    """A template lives in its rule's revision alone, which keeps it out of the list of templates."""
    tx, runtime = editor.tx, editor.runtime
    if choice.connection and choice.connection.id not in editor.catalog.connections:
        editor.save_connection(choice.connection)
    for rule, template in outdated(editor.catalog, test_id, test, choice, runtime.environ):
        number = configuration.add_revision(tx, rule, template, editor.now)
        runtime.queue.put(tx, evaluations.move_rule(tx, rule.id, number, rule.connection_id))


def delete_rules(editor: Editor, test_id: str, keep: Collection[str] = ()) -> None:
    for revision in list(editor.catalog.rules.values()):
        if revision.rule.test_id == test_id and revision.rule.id not in keep:
            editor.delete_rule(revision.rule.id)


def _decision(criterion: Criterion) -> dict[str, object]:
    decision = criterion.decision
    return {
        "type": decision.type,
        "criteria": list(decision.levels) or dict(decision.options),
        "threshold": criterion.share_of(criterion.threshold),
    }
