"""The dialects, in the order in which they claim a span. The GenAI conventions come last: others borrow keys."""

from rules_engine.spans.dialects import genai, langfuse, openinference, openllmetry, vercel

DIALECTS = (
    openinference.DIALECT,
    langfuse.DIALECT,
    vercel.DIALECT,
    openllmetry.DIALECT,
    genai.DIALECT,
)
