import base64

import pytest

from rules_engine.errors import Invalid
from rules_engine.exports.settings import otlp_settings, webhook_settings

URLS = {"SPANJUDGE_EXPORT_ENDPOINT": "http://127.0.0.1:1", "SPANJUDGE_WEBHOOK_URL": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("written", "called"),
    [
        ("http://127.0.0.1:4318", "http://127.0.0.1:4318/v1/logs"),
        (" http://127.0.0.1/v1/logs/\n", "http://127.0.0.1/v1/logs"),
        ("https://localhost/a%2Fb/otlp/?org=1", "https://localhost/a%2Fb/otlp/v1/logs?org=1"),
    ],
)
def test_the_endpoint_may_be_a_base_or_the_whole_url(written, called):
    assert str(otlp_settings({"SPANJUDGE_EXPORT_ENDPOINT": written}).url) == called


def test_headers_are_written_as_for_opentelemetry():
    settings = otlp_settings(URLS | {"SPANJUDGE_EXPORT_HEADERS": "Authorization=Basic YQ==, x-org = a%2Cb,"})

    assert settings.headers == {"authorization": "Basic YQ==", "x-org": "a,b"}
    assert "YQ" not in repr(settings)


def test_a_secret_may_lack_its_prefix_and_padding():
    encoded = base64.b64encode(key := bytes(range(32))).decode()
    for secret in (f"whsec_{encoded}", encoded.rstrip("=")):
        assert webhook_settings(URLS | {"SPANJUDGE_WEBHOOK_SECRET": secret}).key == key


def test_blank_variables_are_unset():
    blank = dict.fromkeys(URLS, " ")
    assert (otlp_settings(blank), webhook_settings(blank)) == (None, None)


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("EXPORT_ENDPOINT", "localhost:4318/hush", "http://"),
        ("EXPORT_ENDPOINT", "http://127.0.0.1/hush/v1/traces", "log records"),
        ("EXPORT_ENDPOINT", "http://me:hush@127.0.0.1", "credentials"),
        ("EXPORT_PROTOCOL", "http/json", "http/protobuf or grpc"),
        ("EXPORT_HEADERS", "a=b,Authorization: hush", "entry 2"),
        ("EXPORT_HEADERS", "a=hush%0Ab", "entry 1"),
        ("EXPORT_HEADERS", "content-length=1", "set by spanjudge"),
        ("WEBHOOK_URL", "localhost/services/hush", "http://"),
        ("WEBHOOK_SECRET", "hush", "openssl rand"),
        ("WEBHOOK_SECRET", "hush é, a long phrase that is not in base64", "base64"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named_but_not_quoted(start, name, value, problem):
    with pytest.raises(Invalid, match=f"^SPANJUDGE_{name}: .*{problem}") as raised:
        start(environ=URLS | {f"SPANJUDGE_{name}": value})
    assert "hush" not in str(raised.value)


def test_a_grpc_endpoint_has_no_path():
    with pytest.raises(Invalid, match="no path"):
        otlp_settings(
            {"SPANJUDGE_EXPORT_ENDPOINT": "http://127.0.0.1/v1", "SPANJUDGE_EXPORT_PROTOCOL": "grpc"}
        )
