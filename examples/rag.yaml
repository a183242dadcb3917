# yaml-language-server: $schema=spanjudge.schema.json
#
# Retrieval-augmented answers: were the right documents found, and does the answer keep to them?
# The documents come from the retriever spans of the same trace.
# The server takes the keys from TYPESAFE_API_KEY and ANTHROPIC_API_KEY in its own environment.

connections:
  - name: jev
    provider: typesafe
    isDefault: true
  - name: claude
    provider: anthropic

rules:
  - name: Documents fit the question
    evaluatorId: Context Relevance
    llmConnectionId: jev
    maxInvocationsPerHour: 5000

  - name: Answer keeps to the documents
    evaluatorId: Faithfulness
    llmConnectionId: jev
    maxInvocationsPerHour: 5000
    variableMapping: &documents-only
      context: documents
    modelParams:
      decision: {confidence: 0.8}
    # 2% of the sure verdicts get the second opinion too, which shows how often they are wrong.
    auditRate: 0.02

  - name: Answer keeps to the documents, second opinion
    evaluatorId: Faithfulness
    llmConnectionId: claude
    dependsOnRuleIds: [Answer keeps to the documents]
    variableMapping: *documents-only
    maxInvocationsPerHour: 500

  # For the spans that carry a known answer, such as those of a test run.
  - name: Answer is correct
    evaluatorId: Correctness
    llmConnectionId: jev
    filters:
      - {name: "span::expected_output", type: exists}
    maxInvocationsPerHour: 1000
