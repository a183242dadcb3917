"""Running users' Python in Monty: another process, with no files, network or environment."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from pydantic_monty import (
    CollectString,
    Monty,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    ResourceLimits,
)

from rules_engine.errors import Invalid
from rules_engine.formats import clip
from rules_engine.judges.check.requests import CheckFailed, CheckTimedOut
from rules_engine.spans.text import clean_text

MAX_SOURCE_BYTES = 256 << 10
MAX_SECONDS = 2.0
MAX_MEMORY_BYTES = 64 << 20
MAX_PRINTED_BYTES = 64 << 10

#: What the code finds defined. It is run again for each target, so that no class can carry state.
_PRELUDE = """
class Score:
    def __init__(self, name="", value=None, data_type=None, comment=None, config_id=None, metadata=None):
        self.name = name
        self.value = value
        self.data_type = data_type
        self.comment = comment
class EvaluationResult:
    def __init__(self, scores=()):
        self.scores = scores
class EvaluationContext:
    def __init__(self, fields):
        for name, value in fields.items():
            setattr(self, name, value)
"""
_RUNNER = """
def load(prelude, source):
    names = {}
    exec(prelude, names)
    context = names["EvaluationContext"]
    exec(source, names)
    return names.get("evaluate"), context
def run(prelude, source, fields, observation):
    evaluate, context = load(prelude, source)
    fields["observation"] = context(observation)
    return evaluate(context(fields))
"""


class Sandbox:
    """One worker process, which starts when it is first needed. Its methods block."""

    def __init__(self) -> None:
        self._pool_stack, self._session_stack = ExitStack(), ExitStack()
        self._pool: Monty | None = None
        self._session: MontySession | None = None

    def evaluate(
        self, source: str, fields: Mapping[str, Any], observation: Mapping[str, Any]
    ) -> tuple[Any, str]:
        """What the code's `evaluate` returns, and what it printed. Raises `CheckFailed`."""
        return self.feed(
            "run(prelude, source, fields, observation)", source=source, fields=fields, observation=observation
        )

    def feed(self, code: str, **inputs: Any) -> tuple[Any, str]:
        printed = CollectString(MAX_PRINTED_BYTES)
        try:
            result = self._open().feed_run(
                code, inputs={"prelude": _PRELUDE, **inputs}, print_callback=printed
            )
        except (MontyError, ValueError, RecursionError) as error:
            self.end_session()  # A limit may have stopped it anywhere.
            failure = _failure(error)
            failure.raw = clean_text(printed.output)
            raise failure from None
        return result, clean_text(printed.output)

    def end_session(self) -> None:
        self._session = None
        self._session_stack.close()

    def close(self) -> None:
        self.end_session()
        self._pool = None
        self._pool_stack.close()

    def _open(self) -> MontySession:
        if self._pool is None:
            pool = Monty(min_processes=1, max_processes=1, request_timeout=5 * MAX_SECONDS)
            self._pool = self._pool_stack.enter_context(pool)
        if self._session is None:
            limits: ResourceLimits = {"max_feed_duration_secs": MAX_SECONDS, "max_memory": MAX_MEMORY_BYTES}
            session = self._pool.checkout(limits=limits, os_policy={"sleep": "zero"})
            self._session = self._session_stack.enter_context(session)
            self._session.feed_run(_RUNNER)
        return self._session


def check_source(source: str) -> None:
    """Raises `Invalid`, with the line, for code that cannot run. It runs the code's top level, and blocks."""
    if len(source.encode()) > MAX_SOURCE_BYTES:
        raise Invalid("sourceCode", f"is larger than {MAX_SOURCE_BYTES >> 10} KiB")
    with closing(Sandbox()) as sandbox:
        try:
            if not sandbox.feed("load(prelude, source)[0] is not None", source=source)[0]:
                raise Invalid("sourceCode", "does not define evaluate(ctx)", "Add def evaluate(ctx): ...")
            for inner in _inner_imports(source):
                sandbox.feed("exec(source, {})", source="\n" * (inner.lineno - 1) + ast.unparse(inner))
        except CheckFailed as error:
            raise Invalid(
                "sourceCode", re.sub("^(Line|The) ", lambda word: word[0].lower(), str(error)).rstrip(".")
            ) from None


def _inner_imports(source: str) -> Sequence[ast.stmt]:
    """The imports that functions begin with, which loading the code does not try."""
    try:
        with warnings.catch_warnings(action="ignore"):
            functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, RecursionError, MemoryError):
        return []
    return [
        node for each in functions for node in each.body if isinstance(node, ast.Import | ast.ImportFrom)
    ][:100]


def _failure(error: Exception) -> CheckFailed:
    cause = error.exception() if isinstance(error, MontyError) else error
    message = clean_text(clip(str(error), 300))
    if isinstance(error, MontyCrashedError) and not error.timed_out:
        return CheckFailed("The code crashed its worker.")
    if isinstance(error, MontyCrashedError) or (isinstance(cause, TimeoutError) and "limit" in message):
        return CheckTimedOut(f"The code ran for more than {MAX_SECONDS:g} s.")
    if isinstance(error, MontySyntaxError) and (place := re.search(r" \(<string>, line (\d+)\)", message)):
        return CheckFailed(f"Line {place[1]}: SyntaxError: {message[: place.start()]}")
    if isinstance(cause, MemoryError):
        message = (
            f"The code used more than {MAX_MEMORY_BYTES >> 20} MiB of memory, or printed more than "
            f"{MAX_PRINTED_BYTES >> 10} KiB."
        )
    frames = error.traceback() if isinstance(error, MontyRuntimeError) else []
    lines = [frame.line for frame in frames if frame.filename == "<string>"]
    return CheckFailed(f"Line {lines[-1]}: {message}" if lines else message)
