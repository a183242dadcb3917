"""The JSON Schema of the file, for editors. It is made from the API's own bodies."""

from typing import Any, get_args

from pydantic import BaseModel

from rules_engine.api.connections import ConnectionChange
from rules_engine.api.rules import RuleChange
from rules_engine.api.templates import TemplateChange
from rules_engine.judges.providers import PROVIDERS
from rules_engine.rules.fields import COLUMNS
from rules_engine.rules.filters import OPERATORS
from rules_engine.rules.questions import DecisionType
from rules_engine.suites import definition
from rules_engine.suites.criteria import MAX_CRITERIA, MAX_LABEL, MAX_TEXT
from templates_library.loader import managed_templates

Schema = dict[str, Any]

_FRACTION = {"type": "number", "minimum": 0, "maximum": 1}
_SCALAR = {"type": ["string", "number", "boolean"]}
_FILTERS = {"$ref": "#/definitions/filters"}
_MODEL_PARAMS = {"$ref": "#/definitions/modelParams"}


def file_schema() -> Schema:
    """In draft 7, which editors know best."""
    kinds = {"connection": _connection(), "template": _template(), "rule": _rule(), "test": _test()}
    lists = {
        f"{kind}s": {"type": ["array", "null"], "items": {"$ref": f"#/definitions/{kind}"}} for kind in kinds
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "spanjudge configuration",
        **_object({"$schema": {"type": "string"}, **lists}),
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors"}},
        "definitions": {**kinds, "filters": _filters(), "modelParams": _model_params()},
    }


def _object(properties: Schema, *required: str, closed: bool = True) -> Schema:
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, **needed, "additionalProperties": not closed}


def _text(description: str, **more: Any) -> Schema:
    return {"type": "string", "description": description, **more}


def _fields(body: type[BaseModel]) -> Schema:
    """Without the nulls, which in a body mean that a field is not sent."""
    fields = {"id": _text("Only to rename it, or to tell it from another of the same name")}
    for name, field in body.model_json_schema()["properties"].items():
        described = {"description": field["description"]} if "description" in field else {}
        fields[name] = field.get("anyOf", [{}])[0] | described
    return fields


def _connection() -> Schema:
    own = {
        "provider": {"enum": list(PROVIDERS)},
        "apiKey": _text("${VARIABLE}, from the environment of the command. Empty keeps the stored key"),
    }
    return _object(_fields(ConnectionChange) | own, "provider")


def _template() -> Schema:
    own = {"type": {"const": "llm"}, "modelParams": _MODEL_PARAMS}
    return _object(_fields(TemplateChange) | own, "name", "prompt")


def _rule() -> Schema:
    fields = _fields(RuleChange)
    managed = sorted(one.name for one in managed_templates())
    fields["evaluatorId"] = _text("The name of a template: one of yours, or a managed one", examples=managed)
    fields["llmConnectionId"]["description"] = "The name of a connection"
    fields["dependsOnRuleIds"]["description"] = "The names of the rules whose findings it judges"
    fields["samplingRate"] |= {"exclusiveMinimum": 0, "maximum": 1, "default": 1}
    fields["maxInvocationsPerHour"] |= {"minimum": 0, "default": 100}
    fields["auditRate"] |= _FRACTION
    own = {"filters": _FILTERS, "modelParams": _MODEL_PARAMS}
    return _object(fields | own, "name", "evaluatorId", "llmConnectionId")


def _filters() -> Schema:
    spellings = dict.fromkeys((*OPERATORS, *(word for words in OPERATORS.values() for word in words)))
    one = {
        "name": _text("A column, span::<attribute> or resource::<attribute>", examples=list(COLUMNS)),
        "type": {"enum": list(spellings)},
        "value": _SCALAR,
        "multi_value": {"type": "array", "items": _SCALAR, "description": "For oneof and not_oneof"},
    }
    return {"type": "array", "description": "All must hold", "items": _object(one, "name", "type")}


def _model_params() -> Schema:
    decision = {
        "type": {"enum": list(get_args(DecisionType)), "default": "noul"},
        "criteria": {"type": ["object", "array"], "description": "A choice's options, or a scale's levels"},
        "threshold": {**_FRACTION, "default": 0.5},
        "confidence": {**_FRACTION, "default": 0.7, "description": "Below it, a verdict is unsure"},
    }
    return _object({"model": {"type": "string"}, "decision": _object(decision)}, closed=False)


def _test() -> Schema:
    label = {"type": "string", "maxLength": MAX_LABEL}
    criterion = {
        "criteria": _text("What the judge decides", maxLength=MAX_TEXT),
        "name": label,
        "key": label,
        "kind": {"enum": ["noul", "score"]},
        "threshold": {"type": "number"},
        "passesAbove": {"type": "boolean"},
        "rangeMin": {"type": "integer"},
        "rangeMax": {"type": "integer"},
    }
    criteria = {
        "type": "array",
        "maxItems": MAX_CRITERIA,
        "items": _object(criterion, "criteria", closed=False),
    }
    sample = _object({"fraction": _FRACTION, "limit": {"type": ["integer", "null"]}})
    evaluator = _object(
        {"provider": {"const": "typesafe"}, "model": {"enum": list(definition.MODELS)}, "sample": sample}
    )
    parameter = {
        "name": {"type": "string", "examples": ["criteria_list", "classifier_evaluator"]},
        "value": {"anyOf": [criteria, evaluator]},
    }
    threshold = {
        "insightParameters": {"type": "array", "items": _object(parameter, "name", "value")},
        "measurement": {"type": "string", "pattern": "^criteria[0-4](PassRate|MeanScore)$"},
        "operator": {"enum": list(definition.OPERATORS)},
        "value": {"type": "number"},
    }
    fields = {
        **{key: {} for key in ("id", *definition.KEYS)},
        "name": {"type": "string"},
        "mode": {"const": "monitoring"},
        "connection": _text("The name of a typesafe or local connection"),
        "evaluationWindow": {"type": ["number", "null"], "description": "Seconds"},
        "delayWindow": {"type": ["number", "null"], "description": "Seconds"},
        "filters": _FILTERS,
        "thresholds": {
            "type": "array",
            "items": _object(threshold, "measurement", "operator", "value", closed=False),
        },
    }
    return _object(fields, "name", "thresholds")
