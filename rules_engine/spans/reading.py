"""The questions that the rest of the product asks about spans."""

from rules_engine.spans.exchange import read_session, read_trace
from rules_engine.spans.recognition import describe
from rules_engine.spans.span_reading import read
from rules_engine.spans.twins import same_call

__all__ = ["describe", "read", "read_session", "read_trace", "same_call"]
