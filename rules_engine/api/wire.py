"""What the bodies and parameters of all routes have in common."""

import math
import uuid
from collections.abc import Container, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import orjson
from fastapi import Depends, Query, Request
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, model_validator
from pydantic.alias_generators import to_camel

from rules_engine.errors import Invalid
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.rules.filters import Filter, parse_filters
from rules_engine.rules.spelling import suggest
from rules_engine.spans.text import clean_text

BASE = "/api/public"
MAX_DEPTH = 32

_T = TypeVar("_T")


class Body(BaseModel):
    """A request body. Like Oodle's updates, it ignores the fields that it does not know."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _clean(cls, data: Any) -> Any:
        return (
            {key: _cleaned(value, str(key), 0) for key, value in data.items()}
            if isinstance(data, dict)
            else data
        )

    def sent(self, names: Mapping[str, str], clearable: Container[str] = ()) -> dict[str, Any]:
        """The fields that were sent, renamed by `names`. A null counts only where it can clear the field."""
        return {
            ours: getattr(self, theirs)
            for theirs, ours in names.items()
            if theirs in self.model_fields_set and (getattr(self, theirs) is not None or theirs in clearable)
        }


class NewBody(Body):
    """The body of a create, in which an unknown field is probably a typo."""

    #: Fields of replies, which clients feed back.
    response_only: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in (*known, *cls.response_only, "createdAt", "updatedAt", "projectId"):
                name = clean_text(str(key))[:100]
                raise Invalid(name, "is not a known field", suggest(name, known))
        return data


class Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class Meta(Reply):
    page: int
    limit: int
    total_items: int
    total_pages: int
    #: False when there may be more than `totalItems`.
    total_is_exact: bool = True
    #: True when `filters`, or `passed` on verdicts, were tried on the newest candidates only.
    trace_filters_truncated: bool = False


class Listed(Reply, Generic[_T]):
    data: list[_T]


class Paged(Listed[_T], Generic[_T]):
    meta: Meta


@dataclass(frozen=True, slots=True)
class Page:
    number: int = 1
    limit: int = 50

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.limit

    def meta(self, total: int, *, exact: bool = True, stopped_early: bool = False) -> Meta:
        return Meta(
            page=self.number,
            limit=self.limit,
            total_items=total,
            total_pages=math.ceil(total / self.limit),
            total_is_exact=exact,
            trace_filters_truncated=stopped_early,
        )


def paging(most: int) -> Any:
    """A dependency that gives the `Page`. A larger limit is lowered to `most`."""

    async def dependency(
        page: Annotated[int, Query(ge=1, le=1_000_000)] = 1, limit: Annotated[int, Query(ge=1)] = 50
    ) -> Page:
        return Page(page, min(limit, most))

    return Depends(dependency)


async def _pipeline(request: Request) -> Pipeline:
    pipeline: Pipeline = request.app.state.pipeline
    return pipeline


async def _under_oodles_path(request: Request) -> bool:
    return bool(request.scope.get("raw_path", b"").startswith(b"/v1/api/instance/"))


#: Whether the request came under Oodle's base path, as those of its Terraform provider do.
ViaOodle = Annotated[bool, Depends(_under_oodles_path)]
App = Annotated[Pipeline, Depends(_pipeline)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]
Id = Annotated[str, StringConstraints(max_length=200), AfterValidator(lambda text: _lower_if_hex(text))]
TraceIdQuery = Annotated[Id | None, Query(alias="traceId")]
SpanIdQuery = Annotated[Id | None, Query(alias="spanId")]
FiltersQuery = Annotated[str | None, Query(description="A rule's list of filters, as JSON")]


def query_filters(written: str | None) -> tuple[Filter, ...]:
    try:
        return parse_filters(_cleaned(orjson.loads(written), "filters", 0) if written else None)
    except orjson.JSONDecodeError as error:
        raise Invalid(
            "filters", f"is not JSON: {error}", "Give a rule's list of filters, URL-encoded."
        ) from None


def moment(seconds: float) -> datetime:
    """Rounded down, so that a period which starts at a row's time has the row."""
    nearest = datetime.fromtimestamp(seconds, UTC)
    return nearest if nearest.timestamp() <= seconds else nearest - timedelta.resolution


def epoch(time: datetime | None) -> float | None:
    """A time without a zone is in UTC."""
    return None if time is None else (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def required(value: _T | None, field: str, remedy: str) -> _T:
    if not value:
        raise Invalid(field, "is required", remedy)
    return value


def new_id(wanted: str | None, taken: Container[str]) -> str:
    if not wanted:
        return str(uuid.uuid4())
    try:
        chosen = str(uuid.UUID(wanted))
    except ValueError:
        raise Invalid("id", "is not a UUID", "Leave it out to have one made.") from None
    if chosen in taken:
        raise Invalid("id", "is already in use", "Leave it out to have one made, or update the existing one.")
    return chosen


def _lower_if_hex(text: str) -> str:
    return text.lower() if not text.strip("0123456789abcdefABCDEF") else text


def _cleaned(value: Any, field: str, depth: int) -> Any:
    """JSON that both databases can hold, and every client can read back."""
    if depth > MAX_DEPTH:
        raise Invalid(clean_text(field), f"is nested more than {MAX_DEPTH} levels deep", "Flatten it.")
    if isinstance(value, dict):
        return {clean_text(str(key)): _cleaned(item, field, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, field, depth + 1) for item in value]
    if (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, int) and abs(value) >= 2**63
    ):
        raise Invalid(
            clean_text(field),
            "holds a number that is not finite, or is too large",
            "Give an ordinary number.",
        )
    return clean_text(value) if isinstance(value, str) else value
