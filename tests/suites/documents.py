"""Builders of Openlayer test objects, and a judge that answers what a row tells it to."""

import re


def document(*criteria, checks=(("criteria0PassRate", ">=", 0.5),), evaluator=None, **fields):
    """A criterion is its text, or the whole object."""
    listed = [{"criteria": one} if isinstance(one, str) else one for one in criteria or ["Is it good?"]]
    parameters = [{"name": "criteria_list", "value": listed}]
    if evaluator is not None:
        parameters.append({"name": "classifier_evaluator", "value": evaluator})
    thresholds = [
        {"insightParameters": parameters, "measurement": name, "operator": operator, "value": value}
        for name, operator, value in checks
    ]
    return {"name": "gate", "type": "performance", "subtype": "anything", "thresholds": thresholds, **fields}


def as_told(state, question):
    """`p=0.2` in the state is P(yes), `at=1.5` the position on a scale, and `refuse` a refusal."""
    text = " ".join(map(str, state.values()))
    if "refuse" in text:
        return {"type": "refusal"}
    if question["type"] == "score":
        return {"type": "score", "score": float(re.search(r"at=([\d.]+)", text)[1])}
    told = re.search(r"p=([\d.]+)", text)
    return float(told[1]) if told else 0.9
