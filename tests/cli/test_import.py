import base64
import gzip
import io
import json
from pathlib import Path

import pytest
import zstandard

from rules_engine.errors import Invalid
from rules_engine.spans.otlp import decode_traces
from rules_engine.spans.otlp_files import saved_requests
from tests.servers import spanjudge
from tests.traffic import as_json, as_protobuf, chat

RECORDINGS = Path(__file__).parent.parent / "recordings"
SPANS = [chat(), chat()]
LINES = [as_json([span]) for span in SPANS]
MESSAGES = [as_protobuf([span]) for span in SPANS]
DOCUMENT = json.loads(as_json(SPANS))


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


def as_tempo_gives_it():
    text = json.dumps({"batches": DOCUMENT["resourceSpans"]}, indent=2)
    for hex_id in (hex_id for span in SPANS for hex_id in (span.trace_id, span.span_id)):
        text = text.replace(hex_id, base64.b64encode(bytes.fromhex(hex_id)).decode())
    return text.replace("scopeSpans", "instrumentationLibrarySpans").encode()


SAVED = {
    "protobuf": as_protobuf(SPANS),
    "framed": framed(MESSAGES),
    "json": as_json(SPANS),
    **{f"indented by {by!r}": json.dumps(DOCUMENT, indent=by).encode() for by in ("", " ", "\t", 2, 4)},
    "array": b"[" + b",\n".join(LINES) + b"]",
    "lines": b"\n".join(LINES),
    "windows": b"\xef\xbb\xbf\r\n" + b"\r\n\r\n".join(LINES) + b"\r\n",
    "tempo": as_tempo_gives_it(),
    "tempo's second API": json.dumps({"trace": DOCUMENT, "metrics": {}}).encode(),
    "gzip": gzip.compress(b"\n".join(LINES)),
    "json, zstd by message": framed(map(zstandard.compress, LINES)),
    "protobuf, zstd by message": framed(map(zstandard.compress, MESSAGES)),
    "json, zstd by file": b"".join(zstandard.compress(line + b"\n") for line in LINES),
    "protobuf, zstd by file": b"".join(zstandard.compress(framed([body])) for body in MESSAGES),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_each_way_of_saving_gives_the_same_spans(content):
    requests = list(saved_requests(io.BytesIO(content)))
    found = [span.span_id for one in requests for span in decode_traces(one.body, one.encoding).items]
    assert (found, {one.signal for one in requests}) == ([span.span_id for span in SPANS], {"traces"})


def test_protobuf_is_told_apart_by_signal():
    for path in RECORDINGS.rglob("*.pb"):
        [request] = saved_requests(io.BytesIO(path.read_bytes()))
        assert request.signal == ("logs" if path.name.endswith(".logs.pb") else "traces"), path.name


@pytest.mark.parametrize(
    ("content", "cause"), [(b" \n", "empty"), (b"a,b\n1,2", "not OTLP"), (b"\0\0\1\0\nx", "cut short")]
)
def test_a_file_that_is_no_otlp_says_so(content, cause):
    with pytest.raises(Invalid, match=cause):
        list(saved_requests(io.BytesIO(content)))


def test_imported_spans_are_judged_with_their_logs_and_a_repeat_changes_nothing(start, judge, tmp_path):
    server = start(api_key="admin", content_wait_seconds=0)
    server.rule(server.connection(judge))
    (packed := tmp_path / "spans.jsonl.gz").write_bytes(gzip.compress(b"\n".join(LINES)))
    files = [packed, *sorted(RECORDINGS.glob("otel-openai-v2-events-single*"), reverse=True)]
    for _ in range(2):
        result = spanjudge("import", *files, "--url", server.url, env={"SPANJUDGE_API_KEY": "admin"})
        assert (result.returncode, result.stdout) == (0, "Imported 3 spans and 1 log records with content.\n")
    server.idle()

    assert (len(judge.requests), len(server.scores())) == (3, 3)


def test_a_bad_line_is_named_and_the_rest_is_imported(server, tmp_path):
    (path := tmp_path / "spans.jsonl").write_bytes(
        b"\n".join([LINES[0][:90], LINES[0], b'{"a": 1}', LINES[1]])
    )
    result = spanjudge("import", path, "--url", server.url)

    assert result.returncode == 2
    assert "spans.jsonl, line 1: " in result.stderr
    assert "line 3: is not an OTLP export request" in result.stderr
    assert server.get("/spans")["meta"]["totalItems"] == 2


def test_a_zstd_file_that_is_cut_short_is_named_and_its_whole_lines_are_imported(server, tmp_path):
    spans = [chat() for _ in range(30)]
    frames = [zstandard.compress(as_json([span]) + b"\n") for span in spans]
    (path := tmp_path / "spans.json").write_bytes(b"".join(frames)[:-9])
    result = spanjudge("import", path, "--url", server.url)

    assert (result.returncode, "cut short" in result.stderr) == (2, True)
    assert server.get("/spans")["meta"]["totalItems"] == len(spans) - 1
