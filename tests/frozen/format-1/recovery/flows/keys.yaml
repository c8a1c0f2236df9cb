name: keys
resume_within: 36500d
actions:
  book:
    command: [sh, -c, 'echo "{\"key\": \"$ONCEWARD_KEY\", \"args\": $(cat)}" >> "$LEDGER"']
    undo:
      command: [sh, -c, 'echo "{\"key\": \"$ONCEWARD_KEY\", \"args\": $(cat)}" >> "$LEDGER"']
steps:
  - { do: book, with: { step: before the signal } }
  - wait_for: go
  - for_each: range(2)
    steps: [{ do: book, with: { step: "loop {{ item }}" } }]
  - subflow: inner
    steps: [{ do: book, as: named, with: { step: subflow } }]
  - parallel: [[{ do: book, with: { step: branch 1 } }], [{ do: book, with: { step: branch 2 } }]]
  - pause: booked
