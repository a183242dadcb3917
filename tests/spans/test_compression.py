import gzip
import random
import tracemalloc
import zlib

import pytest
import zstandard

from rules_engine.errors import Invalid, TooLarge
from rules_engine.spans import compression
from rules_engine.spans.compression import inflate

BODY = random.Random(1).randbytes(3000) * 5
PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("name", PACKERS)
def test_a_body_inflates_whatever_the_case_of_its_header(name):
    assert inflate(PACKERS[name](BODY), f" {name.upper()}") == BODY


@pytest.mark.parametrize("name", ["", "identity"])
def test_a_plain_body_is_left_alone(name):
    assert inflate(BODY, name) == BODY


@pytest.mark.parametrize("name", ["gzip", "zstd"])
def test_every_member_of_a_body_is_read(name):
    assert inflate(PACKERS[name](BODY) + PACKERS[name](b"more"), name) == BODY + b"more"


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("kept", [5, 1500, -1])
def test_a_cut_body_is_refused(name, kept):
    with pytest.raises(Invalid, match="cut short"):
        inflate(PACKERS[name](BODY)[:kept], name)


@pytest.mark.parametrize("name", PACKERS)
def test_a_body_that_is_not_compressed_is_refused(name):
    with pytest.raises(Invalid, match=f"not valid {name}"):
        inflate(b"plain text, whatever the header says", name)


def test_an_unknown_encoding_names_the_header():
    with pytest.raises(Invalid) as refusal:
        inflate(BODY, "br")
    assert refusal.value.field == "Content-Encoding"


@pytest.mark.parametrize("name", [*PACKERS, "identity"])
def test_the_limit_is_exact(name, monkeypatch):
    monkeypatch.setattr(compression, "MAX_BODY_BYTES", len(BODY))
    pack = PACKERS.get(name, bytes)
    assert inflate(pack(BODY), name) == BODY
    with pytest.raises(TooLarge):
        inflate(pack(BODY + b"!"), name)


@pytest.mark.parametrize("name", PACKERS)
def test_a_body_past_the_limit_is_not_inflated_whole(name, monkeypatch):
    monkeypatch.setattr(compression, "MAX_BODY_BYTES", 1 << 20)
    body = PACKERS[name](bytes(80 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            inflate(body, name)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()
