from rules_engine.trust.rule_setup import MAX_LABELS as MAX_LABELS  # moved
from rules_engine.trust.rule_setup import RuleSetup, setup_of
from rules_engine.trust.rule_setup import labelled_scores as labelled_scores

Basis = RuleSetup
basis_of = setup_of
