# yaml-language-server: $schema=../spanjudge.schema.json
#
# One file for both: `spanjudge apply` in production, and `spanjudge eval` before a release.

rules:
  - name: No placeholders
    evaluatorId: Regex match
    params: {pattern: '\{\w+\}', must_match: false}
    alerts: [{below: 0.95}]
