"""Routes for connections. A key goes in, and never comes out."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field

from rules_engine.config.editing import Editor, edit
from rules_engine.errors import Invalid
from rules_engine.judges.connection import Connection
from rules_engine.judges.hosted.url_secrets import masked, secrets_in, with_stored_secrets
from rules_engine.judges.hosted.urls import origin
from rules_engine.judges.judge import JudgeError
from rules_engine.judges.providers import PROVIDERS, check_connection, endpoint, key_source
from rules_engine.rules.questions import Declined, Unreadable
from rules_engine.schemas.base import Body, Listed, Name, NewBody, Reply, moment, required
from rules_engine.store.configuration import StoredConnection
from rules_engine.web.parameters import App

router = APIRouter(prefix="/llm-connections", tags=["Connections"])

_SAME_NAME = (
    "name",
    "provider",
    "base_url",
    "default_model",
    "default_params",
    "custom_models",
    "is_default",
)
_SHOWN = {name: name for name in (*_SAME_NAME, "enable_default_models", "max_concurrency", "timeout_seconds")}
_SHOWN |= {"input_price_per_million": "input_price", "output_price_per_million": "output_price"}
_CLEARABLE = (
    "default_params",
    "custom_models",
    "timeout_seconds",
    "input_price_per_million",
    "output_price_per_million",
)


class ConnectionChange(Body):
    name: Name | None = None
    provider: str | None = Field(None, description=", ".join(PROVIDERS))
    api_key: str | None = Field(None, repr=False, description="Empty keeps the stored key")
    base_url: str | None = Field(None, max_length=2000, repr=False)
    default_model: Name | None = None
    custom_models: list[str] | None = None
    enable_default_models: bool | None = None
    is_default: bool | None = None
    default_params: dict[str, Any] | None = None
    custom_headers: dict[str, str] | None = Field(None, repr=False)
    max_concurrency: int | None = None
    timeout_seconds: float | None = None
    input_price_per_million: float | None = None
    output_price_per_million: float | None = None

    def applied_to(self, old: Connection, environ: Mapping[str, str]) -> Connection:
        changes = self.sent(_SHOWN | {"api_key": "api_key", "custom_headers": "custom_headers"}, _CLEARABLE)
        changes = {
            name: value
            for name, value in changes.items()
            if value or name not in ("name", "provider", "api_key")
        }
        if changes.get("custom_models") is not None:
            changes["custom_models"] = tuple(changes["custom_models"])
        changes["base_url"] = with_stored_secrets(changes.get("base_url", old.base_url), old.base_url)
        new = replace(old, **changes)
        check_connection(new, environ)
        if origin(endpoint(new, environ)) != origin(endpoint(old, environ)):
            for field, name in (("apiKey", "api_key"), ("customHeaders", "custom_headers")):
                if getattr(old, name) and name not in changes:
                    raise Invalid(
                        field, "the stored value is not sent to another host", "Send it again with the move."
                    )
        return new


class NewConnection(ConnectionChange, NewBody):
    response_only = ("id", "status", "statusReason", "kind", "keySource", "customHeaderNames")

    def as_connection(self, connection_id: str, environ: Mapping[str, str]) -> Connection:
        provider = required(self.provider, "provider", f"Use one of: {', '.join(PROVIDERS)}.")
        return self.applied_to(Connection(connection_id, provider, provider), environ)


class ConnectionOut(Reply):
    id: str
    name: str
    provider: str
    kind: Literal["decision", "chat"]
    base_url: str
    default_model: str
    custom_models: list[str] | None
    enable_default_models: bool
    is_default: bool
    default_params: Any
    custom_header_names: list[str]
    key_source: Literal["stored", "environment", "none"]
    max_concurrency: int
    timeout_seconds: float | None
    input_price_per_million: float | None
    output_price_per_million: float | None
    status: Literal["active", "paused"]
    #: Why it is paused or, while it is active, the passing fault that holds it back.
    status_reason: str
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, stored: StoredConnection, environ: Mapping[str, str]) -> "ConnectionOut":
        connection = replace(stored.connection, base_url=masked(stored.connection.base_url))
        return cls(
            id=connection.id,
            kind=PROVIDERS[connection.provider].kind,
            custom_header_names=list(connection.custom_headers),
            key_source=key_source(connection, environ),
            status="paused" if stored.paused else "active",
            status_reason=stored.status_reason,
            created_at=moment(stored.created_at),
            updated_at=moment(stored.updated_at),
            **{theirs: getattr(connection, ours) for theirs, ours in _SHOWN.items()},
        )


class ConnectionTrial(Body):
    model: Name | None = None


class TrialResult(Reply):
    ok: bool
    error: str | None = None
    model: str | None = None
    latency_ms: int | None = None


@router.get("")
async def list_connections(app: App) -> Listed[ConnectionOut]:
    stored = (await app.catalog()).connections.values()
    return Listed(data=[ConnectionOut.of(one, app.runtime.environ) for one in stored])


@router.post("", status_code=201)
async def create_connection(app: App, body: NewConnection) -> ConnectionOut:
    connection = body.as_connection(str(uuid.uuid4()), app.runtime.environ)
    return ConnectionOut.of(
        await edit(app, lambda editor: editor.save_connection(connection)), app.runtime.environ
    )


@router.get("/{connection_id}")
async def get_connection(app: App, connection_id: str) -> ConnectionOut:
    return ConnectionOut.of((await app.catalog()).connection(connection_id), app.runtime.environ)


@router.put("/{connection_id}")
async def update_connection(app: App, connection_id: str, body: ConnectionChange) -> ConnectionOut:
    """Changes the fields that are sent, and resumes the connection if it is paused."""

    def update(editor: Editor) -> StoredConnection:
        old = editor.catalog.connection(connection_id)
        new_url = body.base_url and secrets_in(old.connection.base_url)
        if old.secret_lost and not (body.api_key or body.custom_headers or new_url):
            raise Invalid("apiKey", "is required", old.status_reason)
        return editor.save_connection(body.applied_to(old.connection, app.runtime.environ))

    return ConnectionOut.of(await edit(app, update), app.runtime.environ)


@router.delete("/{connection_id}", status_code=204)
async def delete_connection(app: App, connection_id: str) -> None:
    await edit(app, lambda editor: editor.delete_connection(connection_id))


@router.post("/{connection_id}/test")
async def try_connection(app: App, connection_id: str, body: ConnectionTrial | None = None) -> TrialResult:
    """Asks the judge one tiny question. A paused connection that answers is resumed."""
    stored = (await app.catalog()).connection(connection_id)
    try:
        reply = await app.limiters.probe(stored, (body.model if body else None) or "")
    except JudgeError as error:
        return TrialResult(ok=False, error=str(error))
    problem = reply.answers[0].reason if isinstance(reply.answers[0], Declined | Unreadable) else None
    return TrialResult(
        ok=problem is None, error=problem, model=reply.usage.model, latency_ms=reply.usage.latency_ms
    )
