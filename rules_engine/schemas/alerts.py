"""Alerts on the wire."""

from datetime import datetime
from typing import Literal

from rules_engine.schemas.base import Reply
from rules_engine.schemas.causes import Slice

AlertStatus = Literal["alerting", "recovered"]


class AlertCase(Reply):
    """What raised an alert. It is stored under these field names."""

    rule_name: str
    #: below, drop or silentMinutes, and its number.
    kind: str
    threshold: float
    #: Of the verdicts that raised it. Null for silence.
    pass_rate: float | None = None
    judged: int = 0
    #: For a drop.
    usual_pass_rate: float | None = None
    #: The slice that explains most of the failures, if one stands out.
    slice: Slice | None = None
    text: str = ""
    #: The console's page on the cause. It is only a path unless the server has a --public-url.
    url: str = ""


class AlertOut(AlertCase):
    id: str
    rule_id: str
    status: AlertStatus
    started_at: datetime
    recovered_at: datetime | None
