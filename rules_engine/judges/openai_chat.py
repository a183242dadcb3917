"""OpenAI's chat completions, which Azure, Gemini, Bedrock and most self-hosted servers also speak."""

from typing import Any

from rules_engine.judges.chat import CUT_OFF, SCHEMA, SYSTEM, chat_request, read_verdict
from rules_engine.judges.connection import Connection
from rules_engine.judges.params import merge_params, with_extra
from rules_engine.judges.wire import Reading, Tokens, as_count, as_list, as_object, as_text
from rules_engine.rules.questions import Answer, Declined, Request, Unreadable

_FORMATS = {
    "json_schema": {
        "type": "json_schema",
        "json_schema": {"name": "verdict", "strict": True, "schema": SCHEMA},
    },
    "json_object": {"type": "json_object"},
}


class CompatibleChat:
    #: Ollama and OpenRouter ignore the newer name.
    cap_field = "max_tokens"
    store: bool | None = None

    def __init__(self, connection: Connection) -> None:
        self._defaults = connection.default_params

    def path(self, base_path: str) -> str:
        return base_path.removesuffix("/chat/completions") + "/chat/completions"

    def headers(self, key: str, body: dict[str, Any]) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def body(self, request: Request) -> dict[str, Any]:
        request = chat_request(request)
        params = merge_params(self._defaults, request.params)
        body = {
            "model": request.model,
            "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": request.prompt}],
            "response_format": _FORMATS.get(str(params.output_mode)),
            params.cap_field or self.cap_field: params.cap,
            "store": self.store,
        }
        return with_extra(body, params.extra)

    def read(self, request: Request, reply: dict[str, Any]) -> Reading:
        usage = as_object(reply.get("usage"))
        details = as_object(usage.get("prompt_tokens_details"))
        tokens = Tokens(
            as_count(usage.get("prompt_tokens")),
            as_count(usage.get("completion_tokens")),
            as_count(details.get("cached_tokens")) or 0,
            as_count(details.get("cache_write_tokens")) or 0,
        )
        choices = as_list(reply.get("choices"))
        if not choices:
            problem = Unreadable("the reply has no choices. Check that baseUrl is an OpenAI-compatible host")
            return Reading((problem,), tokens)
        choice = as_object(choices[0])
        message = as_object(choice.get("message"))
        content = message.get("content")
        text = as_text(content) or "".join(as_text(as_object(part).get("text")) for part in as_list(content))
        answer = _answer(text, as_text(message.get("refusal")), as_text(choice.get("finish_reason")))
        return Reading((answer,), tokens, text)


class OpenAIChat(CompatibleChat):
    """OpenAI's own host. Its reasoning models refuse `max_tokens`, and it may keep calls unless told."""

    cap_field = "max_completion_tokens"
    store = False


class AzureChat(CompatibleChat):
    cap_field = "max_completion_tokens"

    def path(self, base_path: str) -> str:
        # Azure's portal gives a resource's endpoint with no path.
        return super().path(base_path or "/openai/v1")

    def headers(self, key: str, body: dict[str, Any]) -> dict[str, str]:
        return {"api-key": key} if key else {}


def _answer(text: str, refusal: str, finish_reason: str) -> Answer:
    if refusal:
        return Declined(f"the judge refused: {refusal}")
    if finish_reason.startswith("content_filter"):
        return Declined("the host's content filter withheld the reply")
    if finish_reason == "length":
        return CUT_OFF
    return read_verdict(text)
