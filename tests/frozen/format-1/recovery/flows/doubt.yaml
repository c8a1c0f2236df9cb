name: doubt
resume_within: 36500d
actions:
  transfer:
    command: [sh, -c, 'echo "{\"key\": \"$ONCEWARD_KEY\", \"args\": $(cat)}" >> "$LEDGER"; exit 1']
    identity: "{{ args.order }}"
    approval: none
steps: [{ do: transfer, with: { order: "{{ input.order }}" } }]
