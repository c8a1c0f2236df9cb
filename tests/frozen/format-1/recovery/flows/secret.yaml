name: secret
resume_within: 36500d
secrets: [card, token]
actions:
  tokenize: { effect: read, command: [sh, -c, 'echo "{\"token\": \"tok_$((6 * 7))_private\"}"'] }
  charge:
    command: [sh, -c, 'echo "{\"key\": \"$ONCEWARD_KEY\", \"args\": $(cat)}" >> "$LEDGER"']
    approval: none
steps:
  - do: tokenize
  - wait_for: go
  - { do: charge, with: { card: "{{ input.card }}", token: "{{ steps.tokenize.token }}" } }
