"""Running a development test over a dataset, with no more rows in memory than there are calls in flight."""

import asyncio
import hashlib
import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rules_engine.judges.judge import JudgeError
from rules_engine.judges.providers import endpoint, open_judge
from rules_engine.offline.answer_cache import AnswerCache, Kept
from rules_engine.offline.asking import Asker
from rules_engine.offline.datasets.dataset import Dataset
from rules_engine.offline.datasets.row import Row, is_blank
from rules_engine.rules.questions import Answer, DecisionAnswer, DecisionRequest, Declined, Unreadable
from rules_engine.rules.sampling import draw
from rules_engine.spans.text import as_text, clean_text
from rules_engine.suites.criteria import Criterion
from rules_engine.suites.definition import Definition, Evaluator
from rules_engine.suites.judging import ChosenJudge
from rules_engine.suites.report import Judgement, Report, RowCounts, report_of

_EXCERPT_CHARACTERS = 160
_READINGS = 2


class DatasetRun:
    def __init__(
        self,
        test: Definition,
        chosen: ChosenJudge,
        dataset: Dataset,
        environ: Mapping[str, str],
        retries: int,
    ) -> None:
        """For a chosen that has a connection."""
        assert chosen.connection is not None
        self.test = test
        self._choice = chosen
        self._connection = connection = chosen.connection
        self._dataset = dataset
        self._environ = environ
        self._model = chosen.model(test, environ)
        judge = (endpoint(connection, environ), self._model, as_text(connection.default_params))
        #: Each criterion's name in the cache.
        self.questions = [criterion.fingerprint(*judge) for criterion in test.criteria]
        self._cutoff, sampled = _sample(dataset.size, test.evaluator)
        self.tally = RowCounts(rows=dataset.size, sampled=sampled)
        #: The rows that are done, and those of them that were answered from the cache alone.
        self.done = self.reused = 0
        self._variables = test.variables
        self._judge = open_judge(connection, environ)
        self._asker = Asker(self._judge, retries)
        self._in_flight: dict[bytes, asyncio.Event] = {}

    def stop(self, reason: str) -> None:
        self._asker.stop(reason)

    async def run(self, cache: AnswerCache, concurrency: int | None, on_row: Callable[[], None]) -> Report:
        rows = (row for number, row in enumerate(self._dataset.rows()) if _draw(number) <= self._cutoff)
        count = concurrency or self._connection.max_concurrency
        workers = [asyncio.create_task(self._work(rows, cache, on_row)) for _ in range(count)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            await self._judge.close()
        if unreached := max(0, self.tally.sampled - self.done):
            self.tally.failed += unreached
            reason = self._asker.stop_reason or "the file changed while it was read"
            self.tally.reasons["failed"] = f"{reason.rstrip('.')}."
        return report_of(self.test, self.tally, self._choice, self._environ)

    async def _work(self, rows: Iterator[Row], cache: AnswerCache, on_row: Callable[[], None]) -> None:
        while not self._asker.stop_reason and (row := next(rows, None)):
            state = self._state(row)
            digest = hashlib.blake2b(as_text(sorted(state.items())).encode(), digest_size=16).digest()
            while twin := self._in_flight.get(digest):  # Equal rows are paid for once.
                await twin.wait()
            self._in_flight[digest] = asyncio.Event()
            try:
                judgements = await self._judge_row(state, digest, cache)
            finally:
                self._in_flight.pop(digest).set()
            self.tally.add(self.test, row.place, judgements, _excerpt(state))
            self.done += 1
            on_row()
            await asyncio.sleep(0)  # Rows from the cache never wait, and would keep signals unheard.

    def _state(self, row: Row) -> dict[str, Any]:
        if not self._variables:
            return dict(row.values)
        return {name: value for name in self._variables if (value := row.value(name)) is not None}

    async def _judge_row(self, state: dict[str, Any], digest: bytes, cache: AnswerCache) -> list[Judgement]:
        criteria = self.test.criteria
        found: dict[int, Judgement] = {}
        for position, criterion in enumerate(criteria):
            if missing := criterion.prompt.missing(state):
                found[position] = Judgement("skipped", reason=f"No value for {', '.join(missing)}")
            elif not self._variables and all(map(is_blank, state.values())):
                found[position] = Judgement("skipped", reason="The row is blank")
            elif kept := cache.get(self.questions[position], digest):
                found[position] = _as_judgement(kept)
        asked = [position for position in range(len(criteria)) if position not in found]
        self.reused += not asked and any(one.fate != "skipped" for one in found.values())
        for _ in range(_READINGS):
            if not asked:
                break
            try:
                answers = dict(zip(asked, await self._ask(state, [criteria[n] for n in asked]), strict=True))
            except JudgeError as error:
                found |= dict.fromkeys(asked, Judgement("failed", reason=str(error)))
                break
            keep = {n: kept for n, answer in answers.items() if (kept := _as_kept(criteria[n], answer))}
            cache.put(digest, [(self.questions[n], kept) for n, kept in keep.items()])
            found |= {n: _as_judgement(kept) for n, kept in keep.items()}
            unread = {n: one.reason for n, one in answers.items() if isinstance(one, Unreadable)}
            found |= {n: Judgement("failed", reason=reason) for n, reason in unread.items()}
            asked = list(unread)
        return [found[position] for position in range(len(criteria))]

    async def _ask(self, state: dict[str, Any], criteria: Sequence[Criterion]) -> Sequence[Answer]:
        questions = tuple(one.decision.question(one.prompt.question(state)[0]) for one in criteria)
        reply = await self._asker.ask(DecisionRequest(self._model, state, questions))
        self.tally.spend(reply.usage.cost_usd)
        return reply.answers


def _draw(number: int) -> float:
    """By position, so that the same cases are judged when a new release has answered them anew."""
    return draw(str(number), "row")


def _sample(size: int, evaluator: Evaluator) -> tuple[float, int]:
    """The highest draw that is sampled, and how many are. A limit takes the lowest draws."""

    def draws() -> Iterator[float]:
        return (drawn for drawn in map(_draw, range(size)) if drawn < evaluator.fraction)

    count = sum(1 for _ in draws())
    if evaluator.limit is None or count <= evaluator.limit:
        return max(draws(), default=-1.0), count
    return max(heapq.nsmallest(evaluator.limit, draws()), default=-1.0), evaluator.limit


def _as_kept(criterion: Criterion, answer: Answer) -> Kept | None:
    if isinstance(answer, DecisionAnswer):
        return Kept(round(criterion.lowest + float(answer.value), 10), "", answer.truncated)
    return Kept(None, answer.reason, False) if isinstance(answer, Declined) else None


def _as_judgement(kept: Kept) -> Judgement:
    return Judgement("declined" if kept.answer is None else "judged", *kept)


def _excerpt(state: Mapping[str, Any]) -> str:
    """The start of each value, so that a long first column does not crowd out the others."""
    share = max(_EXCERPT_CHARACTERS // max(len(state), 1), 30)
    texts = ((name, as_text(value)) for name, value in state.items())
    whole = " | ".join(f"{name}: {text[:share]}{'…' * (len(text) > share)}" for name, text in texts)
    return clean_text(" ".join(whole[: 2 * _EXCERPT_CHARACTERS].split()))
