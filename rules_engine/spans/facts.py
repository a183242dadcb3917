"""What can be said of a span without decoding its messages."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["call", "embedding", "retriever", "tool", "other"]


@dataclass(frozen=True, slots=True)
class Facts:
    """`role` is "call" for a leaf model call. Text that is unknown is ""."""

    role: Role
    dialect: str = ""
    model: str = ""
    response_model: str = ""
    session_id: str = ""
    user_id: str = ""
