"""The periods that pages offer."""

from rules_engine.errors import Invalid

PERIODS = {"1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}


def seconds_of(period: str) -> int:
    if period not in PERIODS:
        raise Invalid("period", "is not a period", f"Use one of {', '.join(PERIODS)}.")
    return PERIODS[period]
