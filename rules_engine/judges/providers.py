"""The providers, and how a connection to one is checked, completed from the environment and opened."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from rules_engine.errors import Invalid
from rules_engine.judges.chat.anthropic import AnthropicChat
from rules_engine.judges.chat.openai import AzureChat, CompatibleChat, OpenAIChat
from rules_engine.judges.chat.params import check_params
from rules_engine.judges.connection import Connection
from rules_engine.judges.decision.system_one import SystemOne
from rules_engine.judges.hosted.judge import RemoteJudge, Target
from rules_engine.judges.hosted.protocol import Wire
from rules_engine.judges.hosted.urls import check_url, origin
from rules_engine.judges.judge import Judge, harmless_request
from rules_engine.judges.local import judge, prompt
from rules_engine.rules.questions import Question, Request

MAX_CONCURRENCY = 1024
MAX_TIMEOUT_SECONDS = 3600

_KEY = re.compile(r"[!-~]{0,8192}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,256}")
_HEADER_VALUE = re.compile(r"[\t -~]{0,8192}")
_KEY_HEADERS = frozenset({"authorization", "x-api-key", "api-key"})
_FRAMING_HEADER = re.compile(
    r"host|connection|upgrade|expect|te|content-(?:length|type)|(?:accept|content|transfer)-encoding"
)


@dataclass(frozen=True, slots=True)
class Provider:
    kind: Literal["decision", "chat"]
    label: str
    #: None for the judge that runs on this machine.
    wire: Callable[[Connection], Wire] | None
    #: For hosts other than the provider's own, where that differs.
    compatible_wire: Callable[[Connection], Wire] | None = None
    default_model: str = ""
    #: Empty where each customer has a URL of their own.
    url: str = ""
    #: For a provider with many hosts: a pattern of the origins that it runs, and an example for messages.
    own_origins: str = ""
    url_example: str = ""
    key_variable: str = ""
    url_variable: str = ""
    model_variable: str = ""
    timeout_seconds: float = 120
    #: Its id in genai-prices.
    price_vendor: str = ""

    def runs(self, url: str) -> bool:
        """Whether the URL is on the provider's own host."""
        pattern = self.own_origins or re.escape(origin(self.url))
        return bool(pattern and re.fullmatch(pattern, origin(url)))


PROVIDERS: Mapping[str, Provider] = {
    "typesafe": Provider(
        "decision",
        "TypeSafe (Jev), or any System One host",
        SystemOne,
        default_model="jev-latest",
        url="https://api.typesafe.ai",
        key_variable="TYPESAFE_API_KEY",
        url_variable="TYPESAFE_BASE_URL",
        model_variable="TYPESAFE_DEFAULT_MODEL",
        timeout_seconds=30,
        price_vendor="typesafe",
    ),
    "openai": Provider(
        "chat",
        "OpenAI, or any compatible host",
        OpenAIChat,
        CompatibleChat,
        default_model="gpt-6-luna",
        url="https://api.openai.com/v1",
        own_origins=r"https://(?:[a-z0-9-]+\.)?api\.openai\.com",
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        price_vendor="openai",
    ),
    "azure": Provider(
        "chat",
        "Azure OpenAI",
        AzureChat,
        own_origins=r"https://[a-z0-9-]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.com",
        url_example="https://RESOURCE.openai.azure.com/openai/v1",
        key_variable="AZURE_OPENAI_API_KEY",
        price_vendor="azure",
    ),
    "google": Provider(
        "chat",
        "Google Gemini",
        CompatibleChat,
        default_model="gemini-3.5-flash-lite",
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variable="GEMINI_API_KEY",
        price_vendor="google",
    ),
    "bedrock": Provider(
        "chat",
        "Amazon Bedrock",
        CompatibleChat,
        own_origins=r"https://bedrock-(?:runtime|mantle)\.[a-z]{2}(?:-[a-z]+)+-\d\.(?:amazonaws\.com|api\.aws)",
        url_example="https://bedrock-runtime.REGION.amazonaws.com/openai/v1",
        key_variable="AWS_BEARER_TOKEN_BEDROCK",
        price_vendor="aws",
    ),
    "anthropic": Provider(
        "chat",
        "Anthropic",
        AnthropicChat,
        default_model="claude-haiku-5-5",
        url="https://api.anthropic.com",
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        price_vendor="anthropic",
    ),
    "local": Provider("decision", "Local model", None, default_model=judge.DEFAULT_MODEL),
}


def open_judge(connection: Connection, environ: Mapping[str, str]) -> Judge:
    """Does no I/O. What keeps the connection from working is raised by `ask`, as `ConnectionDown`."""
    provider = _provider(connection)
    deadline = connection.timeout_seconds or provider.timeout_seconds
    if provider.wire is None:
        return judge.LocalJudge(deadline)
    url, key = endpoint(connection, environ), _key(connection, environ)
    remedy = _key_remedy(connection, environ)
    target = Target(url, key, remedy, _obstacle(connection, environ), deadline, provider.price_vendor)
    wire = provider.wire if provider.runs(url) else provider.compatible_wire or provider.wire
    return RemoteJudge(connection, target, wire(connection))


def check_connection(connection: Connection, environ: Mapping[str, str]) -> None:
    """Raise `Invalid` for what cannot work. A missing key can be supplied later, so it passes."""
    provider = _provider(connection)
    if provider.wire is None:
        if connection.base_url.strip():
            remedy = "Leave it out, or use the typesafe or openai provider for a server of your own"
            raise Invalid("baseUrl", "the local judge calls no host", remedy)
    else:
        _check_endpoint(connection, environ)
    if not _KEY.fullmatch(connection.api_key.strip()):
        problem = "the key is too long, or holds a space, a line break or a character outside ASCII"
        raise Invalid("apiKey", problem, "Copy it again, without a prefix such as Bearer")
    _check_headers(connection.custom_headers)
    check_params("defaultParams", connection.default_params)
    if not 1 <= connection.max_concurrency <= MAX_CONCURRENCY:
        raise Invalid("maxConcurrency", "this is out of range", f"Use 1 to {MAX_CONCURRENCY}")
    if connection.timeout_seconds is not None and not 0 < connection.timeout_seconds <= MAX_TIMEOUT_SECONDS:
        raise Invalid("timeoutSeconds", "this is out of range", f"Use over 0, up to {MAX_TIMEOUT_SECONDS}")
    prices = {
        "inputPricePerMillion": connection.input_price,
        "outputPricePerMillion": connection.output_price,
    }
    for field, price in prices.items():
        if price is not None and not 0 <= price < math.inf:
            raise Invalid(field, "this is not a price", "Give dollars per million tokens, 0 or more")


def model_for(connection: Connection, environ: Mapping[str, str]) -> str:
    """The model for a rule that names none. Empty where the provider has no default."""
    provider = _provider(connection)
    named = connection.default_model.strip() or _variable(environ, provider.model_variable)
    return named or provider.default_model


def endpoint(connection: Connection, environ: Mapping[str, str]) -> str:
    """The base URL in effect. Empty for the local judge."""
    provider = _provider(connection)
    return connection.base_url.strip() or _variable(environ, provider.url_variable) or provider.url


def key_source(
    connection: Connection, environ: Mapping[str, str]
) -> Literal["stored", "environment", "none"]:
    if connection.api_key.strip():
        return "stored"
    return "environment" if _key(connection, environ) else "none"


def probe_request(connection: Connection, model: str) -> Request:
    """A tiny request that shows whether a connection works."""
    return harmless_request(model, decision=_provider(connection).kind == "decision")


def question_warnings(connection: Connection, question: Question) -> list[str]:
    """What this connection's judge is known to get wrong about such a question."""
    return prompt.warnings(question) if _provider(connection).wire is None else []


def _provider(connection: Connection) -> Provider:
    if connection.provider not in PROVIDERS:
        near = difflib.get_close_matches(connection.provider.lower(), PROVIDERS, n=1)
        guess = f"Did you mean {near[0]}? " if near else ""
        remedy = f"{guess}Use one of {', '.join(PROVIDERS)}; for a compatible host, add its baseUrl"
        raise Invalid("provider", f"{connection.provider[:50]!r} is not a provider", remedy)
    return PROVIDERS[connection.provider]


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name, "").strip() if name else ""


def _may_use_environment_key(connection: Connection, environ: Mapping[str, str]) -> bool:
    """Whoever can save a connection must not be able to send the server's key to a host of their own."""
    provider, url = _provider(connection), endpoint(connection, environ)
    named = origin(_variable(environ, provider.url_variable))
    return provider.runs(url) or (bool(named) and named == origin(url))


def _key(connection: Connection, environ: Mapping[str, str]) -> str:
    stored = connection.api_key.strip()
    if stored or not _may_use_environment_key(connection, environ):
        return stored
    return _variable(environ, _provider(connection).key_variable)


def _key_remedy(connection: Connection, environ: Mapping[str, str]) -> str:
    variable = _provider(connection).key_variable
    if key_source(connection, environ) == "stored":
        return "Give the connection a working apiKey"
    if _may_use_environment_key(connection, environ):
        return f"Give the connection an apiKey, or start the server with a working key in {variable}"
    return f"Give the connection an apiKey: {variable} is not sent to this host"


def _obstacle(connection: Connection, environ: Mapping[str, str]) -> str:
    # The environment may have changed since the connection was saved.
    try:
        _check_endpoint(connection, environ)
        _check_headers(connection.custom_headers)
    except Invalid as error:
        return str(error)
    key, remedy = _key(connection, environ), _key_remedy(connection, environ)
    if not _KEY.fullmatch(key):
        return f"the key holds a space, a line break or a character outside ASCII. {remedy}"
    in_header = any(name.lower() in _KEY_HEADERS for name in connection.custom_headers)
    if not key and not in_header and _provider(connection).runs(endpoint(connection, environ)):
        return f"the connection has no key. {remedy}"
    return ""


def _check_endpoint(connection: Connection, environ: Mapping[str, str]) -> None:
    provider, url = _provider(connection), endpoint(connection, environ)
    if not url:
        raise Invalid("baseUrl", f"{provider.label} has no default URL", f"Give one: {provider.url_example}")
    try:
        check_url("baseUrl", url)
    except Invalid as error:
        if connection.base_url.strip():
            raise
        raise Invalid("baseUrl", f"in {provider.url_variable}, {error.problem}", error.remedy) from None


def _check_headers(headers: Mapping[str, object]) -> None:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise Invalid("customHeaders", "a header's name is not valid", "Use letters, digits and hyphens")
        field = f"customHeaders.{name}"
        if _FRAMING_HEADER.fullmatch(name.lower()):
            raise Invalid(field, "the HTTP client sets this header itself", "Remove it")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
            raise Invalid(field, "the value cannot go in an HTTP header", "Use one line of ASCII text")
