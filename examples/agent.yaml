# yaml-language-server: $schema=spanjudge.schema.json
#
# An agent with tools. Each rule judges a whole trace, once it has been quiet for settleSeconds.
# The server takes the keys from TYPESAFE_API_KEY and OPENAI_API_KEY in its own environment.

x-whole-run: &whole-run
  scope: trace
  settleSeconds: 30
  llmConnectionId: jev
  maxInvocationsPerHour: 1000

connections:
  - name: jev
    provider: typesafe
    isDefault: true
  - name: second-opinion
    provider: openai

templates:
  - name: Economy
    prompt: How directly do {{tool_calls}} carry out {{query}}?

rules:
  - name: Task is done
    <<: *whole-run
    evaluatorId: Task Completion

  - name: Task is done, second opinion
    evaluatorId: Task Completion
    llmConnectionId: second-opinion
    dependsOnRuleIds: [Task is done]
    maxInvocationsPerHour: 200

  - name: Right tools
    <<: *whole-run
    evaluatorId: Tool Use

  - name: No wasted steps
    <<: *whole-run
    evaluatorId: Economy
    modelParams:
      decision:
        type: score
        criteria:
          - Repeats calls, or goes round in circles
          - Takes a detour, but gets there
          - Makes only the calls that are needed
