import subprocess

import pytest

from tests.servers import clean_environ, free_port

PINS = ["@opentelemetry/sdk-trace-base@2.12.2"]
PINS += [f"@opentelemetry/exporter-trace-otlp-{kind}@0.223.3" for kind in ("http", "grpc")]
SCRIPT = """
const { BasicTracerProvider, SimpleSpanProcessor } = require("@opentelemetry/sdk-trace-base");
const [kind, url] = process.argv.slice(2);
const { OTLPTraceExporter } = require(`@opentelemetry/exporter-trace-otlp-${kind}`);
const exporter = new OTLPTraceExporter({ url, compression: "gzip" });
const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
const said = (role, content) => JSON.stringify([{ role, parts: [{ type: "text", content }] }]);
const attributes = {
  "gen_ai.operation.name": "chat",
  "gen_ai.usage.input_tokens": 12,
  "gen_ai.input.messages": said("user", `Over ${kind}?`),
  "gen_ai.output.messages": said("assistant", "Yes 🙂"),
};
provider.getTracer("app").startSpan("chat", { attributes }).end();
provider.forceFlush().then(() => provider.shutdown());
"""


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_stock_javascript_exporters(start, judge, tmp_path):
    server = start(grpc_port=free_port())
    server.rule(server.connection(judge))
    (tmp_path / "send.js").write_text(SCRIPT)
    run = {"cwd": tmp_path, "check": True, "env": clean_environ()}
    subprocess.run(["npm", "install", "--prefix", ".", "--no-audit", "--ignore-scripts", *PINS], **run)
    for kind, url in (("http", f"{server.url}/v1/traces"), ("grpc", f"http://{server.grpc_address}")):
        subprocess.run(["node", "send.js", kind, url], **run)
    server.idle()

    states = sorted(
        (call.body["state"]["query"], call.body["state"]["generation"]) for call in judge.requests
    )
    assert states == [("Over grpc?", "Yes 🙂"), ("Over http?", "Yes 🙂")]
