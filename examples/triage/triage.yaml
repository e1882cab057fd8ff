# yaml-language-server: $schema=../../docs/job.schema.json
model: HuggingFaceTB/SmolLM2-135M-Instruct
system: You sort the messages that a bank's customers send.
columns:
  intent:
    prompt: "Message: {text}\n\nWhat is the message about?\n{labels}"
    labels: {refund: wants money back, card: asks about a card, other: anything else}
    examples: shots.csv
  urgent:
    prompt: "Message: {text}\n\nDoes the customer need help today? Answer Yes or No."
    labels: [Yes, No]
  money:
    when: {intent: refund}
    prompt: "Message: {text}\n\nGive the amount of money and its currency as JSON."
    schema: money.json
  reply:
    when: {urgent: No, urgent_confidence: {above: 0.55}}
    prompt: "Message: {text}\n\nWrite one polite sentence in reply to this {intent} message."
    max_tokens: 40
