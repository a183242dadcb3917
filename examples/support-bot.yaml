# yaml-language-server: $schema=spanjudge.schema.json
#
# A support bot: does each reply answer the customer, and how do conversations go?
# The server takes the keys from TYPESAFE_API_KEY and OPENAI_API_KEY in its own environment.

connections:
  - name: jev
    provider: typesafe
    isDefault: true
  - name: second-opinion
    provider: openai
    redact: [email, phone, card, iban]
    budgetUsdPerDay: 20

templates:
  - name: Resolution
    prompt: How does {{generation}} deal with the customer's request in {{query}}?
    cleanValue: answered

rules:
  - name: Reply is relevant
    evaluatorId: Relevance
    llmConnectionId: jev
    maxInvocationsPerHour: 5000
    alerts: [{below: 0.9}, {silentMinutes: 60}]

  # A check needs no judge, and costs nothing.
  - name: No personal data leaks
    evaluatorId: PII leak

  # Sees only the replies that the rule above is unsure of.
  - name: Reply is relevant, second opinion
    evaluatorId: Relevance
    llmConnectionId: second-opinion
    dependsOnRuleIds: [Reply is relevant]
    maxInvocationsPerHour: 500

  - name: Resolution
    evaluatorId: Resolution
    llmConnectionId: jev
    maxInvocationsPerHour: 5000
    modelParams:
      decision:
        type: choice
        criteria:
          answered: Gives what the customer asked for, or the steps to get it
          handed_over: Passes the customer on to a person
          deflected: Avoids the request, or gives only generalities

  # Judged once a conversation has been quiet for five minutes. Its spans need a session.id.
  - name: Customer frustration
    evaluatorId: User Frustration
    llmConnectionId: jev
    settleSeconds: 300
    maxInvocationsPerHour: 1000

tests:
  - name: Replies stay polite
    mode: monitoring
    evaluationWindow: 3600
    thresholds:
      - insightParameters:
          - name: criteria_list
            value:
              - key: polite
                criteria: 1 if {{generation}} is polite to the customer, 0 if it is not
          - name: classifier_evaluator
            value:
              sample: {limit: 500}
        measurement: criteria0PassRate
        operator: ">="
        value: 0.98
