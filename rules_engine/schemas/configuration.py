"""What applying a configuration file changed."""

from typing import Any, Literal

from rules_engine.schemas.base import Reply


class FieldChange(Reply):
    field: str
    #: Null is the default.
    before: Any = None
    after: Any = None
    #: Then `before` and `after` only say whether there is one.
    secret: bool = False


class EntryChange(Reply):
    action: Literal["create", "update", "delete"]
    #: connection, template, rule or test.
    kind: str
    #: Null for what a dry run would create.
    id: str | None
    name: str
    fields: list[FieldChange]


class Applied(Reply):
    dry_run: bool
    changes: list[EntryChange]
    #: How many entries of the file were already as it says.
    unchanged: int
    #: Each begins with its place, such as rules[0].
    warnings: list[str]
