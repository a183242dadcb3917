"""The dialects, in the order in which they claim a span. GenAI comes last, as others borrow its keys."""

from rules_engine.spans.dialects import (
    adk,
    genai,
    langfuse,
    langsmith,
    logfire,
    mlflow,
    openinference,
    openllmetry,
    vercel,
)

DIALECTS = (
    openinference.DIALECT,
    langfuse.DIALECT,
    langsmith.DIALECT,
    mlflow.DIALECT,
    vercel.DIALECT,
    openllmetry.DIALECT,
    adk.DIALECT,
    logfire.DIALECT,
    genai.DIALECT,
)
