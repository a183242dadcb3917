"""Templates, rules, filters, sampling, caps, variables and verdicts. Nothing here does I/O."""
