"""How far a rule's scores can be believed: labels, calibration and the corrected pass rate."""
