"""A report as lines of text, and as JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rules_engine.schemas.reports import Report, rows_of

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_ELEMENTS = {"failing": "failure", "error": "error", "skipped": "skipped"}


def report_lines(report: Report) -> Iterator[str]:
    """A report in words: all but its name, status and warnings."""
    yield report.status_message
    if not report.sampled or report.judge is None:
        return
    counts = {"declined": report.declined, "skipped": report.skipped, "failed": report.failed}
    others = "".join(f", {count:,} {fate}" for fate, count in counts.items() if count)
    sample = f" (a sample of {report.sampled:,})" if report.sampled < report.rows else ""
    cost = (
        f" This run cost ${report.cost_usd:,.{4 if report.cost_usd >= 0.001 else 6}f}."
        if report.cost_usd
        else ""
    )
    yield f"Judged {report.judged:,} of {rows_of(report.rows)}{sample}{others}.{cost}"
    yield from report.notes
    yield f"Judge: {report.judge.model}. {report.judge.description}"
    for position, criterion in enumerate(report.criteria):
        yield f"{criterion.name}: {criterion.passed:,} of {criterion.judged:,} pass"
        for name in (f"criteria{position}PassRate", f"criteria{position}MeanScore"):
            if name in report.measurements:
                yield f"  {_measured(report, name)}"
        for row in criterion.worst:
            answer = f"P(1) {row.answer:.2f}" if criterion.kind == "noul" else f"score {row.answer:.2f}"
            yield f"  {row.row}, {answer}: {row.excerpt}"


def junit(reports: Sequence[Report], suite: str) -> bytes:
    """JUnit XML, with one test case for each test."""
    totals = {
        attribute: str(sum(report.status == status for report in reports))
        for attribute, status in (("failures", "failing"), ("errors", "error"), ("skipped", "skipped"))
    } | {"tests": str(len(reports))}
    root = Element("testsuites", totals)
    parent = SubElement(root, "testsuite", totals, name=suite)
    for report in reports:
        case = SubElement(parent, "testcase", name=report.name, classname=suite)
        text = "\n".join([*report_lines(report), *(f"Warning: {warning}" for warning in report.warnings)])
        if report.status in _ELEMENTS:
            SubElement(case, _ELEMENTS[report.status], message=report.status_message).text = text
        else:
            SubElement(case, "system-out").text = text
    indent(root)
    xml = _NOT_XML.sub("\ufffd", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{xml}\n'.encode()


def _measured(report: Report, name: str) -> str:
    bounds = report.intervals[name]
    needs = "".join(
        f"  needs {needed.operator} {needed.value:g}: {'met' if needed.holds else 'NOT MET'}"
        for needed in report.thresholds
        if needed.measurement == name
    )
    interval = f"95% interval {bounds.low:.3f} to {bounds.high:.3f}"
    return f"{name:<19}{report.measurements[name]:.3f}  {interval}{needs}"
