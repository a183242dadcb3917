import pytest

from rules_engine.errors import Invalid
from rules_engine.server.settings import load_settings
from tests.servers import clean_environ


def test_the_variables_that_kubernetes_sets_for_a_service_are_not_settings(monkeypatch):
    links = {
        "SPANJUDGE_PORT": "tcp://10.0.0.11:4318",
        "SPANJUDGE_PORT_4318_TCP": "tcp://10.0.0.11:4318",
        "SPANJUDGE_SERVICE_HOST": "10.0.0.11",
        "SPANJUDGE_SERVICE_PORT": "80",
        "SPANJUDGE_GRPC_PORT": "tcp://[fd00::12]:4317",
        "SPANJUDGE_DATABASE_PORT": "tcp://10.0.0.13:5432",
    }
    monkeypatch.setattr("os.environ", clean_environ(**links))

    settings = load_settings()

    assert (settings.port, settings.grpc_port, settings.model_fields_set) == (4318, 4317, set())
    assert load_settings(port=80).port == 80


def test_any_other_bad_port_is_named(monkeypatch):
    monkeypatch.setattr("os.environ", clean_environ(SPANJUDGE_PORT="http://localhost:80"))

    with pytest.raises(Invalid, match="SPANJUDGE_PORT"):
        load_settings()
