"""What users configure: editing and validating templates, connections and rules."""
