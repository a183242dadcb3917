"""The rules and tests that use each connection, and moving them off one that is deleted."""

from dataclasses import replace
from typing import NamedTuple

from rules_engine.config.editing import Editor, edit
from rules_engine.errors import Conflict, Invalid
from rules_engine.monitoring.editing import StoredTest, list_tests, save_test
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.pipeline.runtime import Runtime
from rules_engine.rules.rule import Rule
from rules_engine.store.catalog import Catalog
from rules_engine.store.sql import Tx
from rules_engine.suites.judging import current_judge


class ConnectionUsers(NamedTuple):
    rules: list[Rule]
    tests: list[StoredTest]


async def connection_users(pipeline: Pipeline) -> dict[str, ConnectionUsers]:
    """The users of each connection, by its id."""
    runtime = pipeline.runtime
    return await pipeline.database.read(lambda tx: _users(tx, runtime, runtime.catalogs.load(tx)))


async def retire_connection(pipeline: Pipeline, connection_id: str, successor_id: str) -> None:
    """Deletes a connection. With a successor, its rules and tests move there first: all of them, or none."""

    def retire(editor: Editor) -> None:
        editor.catalog.connection(connection_id)
        if successor_id:
            editor.catalog.connection(successor_id)
            rules, tests = _users(editor.tx, editor.runtime, editor.catalog)[connection_id]
            users: list[Rule | StoredTest] = [*rules, *tests]
            for user in users:
                try:
                    if isinstance(user, Rule):
                        editor.save_rule(replace(user, connection_id=successor_id))
                    else:
                        save_test(editor, user.document | {"connection": successor_id}, user.id)
                except Invalid as error:
                    raise Conflict(f"{user.name!r} cannot move there: {error}") from None
        editor.delete_connection(connection_id)

    await edit(pipeline, retire)


def _users(tx: Tx, runtime: Runtime, catalog: Catalog) -> dict[str, ConnectionUsers]:
    found = {
        key: ConnectionUsers([each.rule for each in catalog.listed if each.rule.connection_id == key], [])
        for key in catalog.connections
    }
    for test in list_tests(tx):
        judge = current_judge(test.definition.connection, catalog.connections.values(), runtime.environ)
        if judge.connection and judge.connection.id in found:
            found[judge.connection.id].tests.append(test)
    return found
