"""Pure statistics: intervals, the certified gate, audits, the corrected pass rate and agreement."""
