name: identity
resume_within: 36500d
actions:
  refund:
    command: [sh, -c, 'echo "{\"key\": \"$ONCEWARD_KEY\", \"args\": $(cat)}" >> "$LEDGER"']
    identity: "{{ args.order }}"
    approval: none
steps: [{ do: refund, with: { order: "{{ input.order }}" } }]
