"""The dialects, in the order in which they claim a span. GenAI comes last, as others borrow its keys."""

from rules_engine.spans.dialects import genai, langfuse, openinference, openllmetry, vercel

DIALECTS = (
    openinference.DIALECT,
    langfuse.DIALECT,
    vercel.DIALECT,
    openllmetry.DIALECT,
    genai.DIALECT,
)
