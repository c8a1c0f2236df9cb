name: pool
resume_within: 36500d
actions:
  pay:
    command: [sh, -c, 'echo "{\"key\": \"$ONCEWARD_KEY\", \"args\": $(cat)}" >> "$LEDGER"']
steps:
  - for_each: range(3)
    steps: [wait_for: amount, { do: pay, with: { amount: "{{ steps.amount }}" } }]
