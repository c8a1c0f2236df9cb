# Refunds a Stripe payment, and says so in Slack.
#
#   STRIPE_API=https://api.stripe.com  STRIPE_KEY=sk_...  SLACK_API=https://slack.com/api  SLACK_TOKEN=xoxb-...
#   onceward run stripe-refund.yaml --input '{"payment_intent": "pi_...", "cents": 500, "channel": "C..."}'
name: stripe_refund
input: { payment_intent: string, cents: integer, channel: string }
actions:
  refund:
    # Stripe keeps a key for 24 hours, and replays the first response under it, even a 500.
    effect: idempotent
    key_ttl: 23h
    retry: { attempts: 3, backoff: 500ms }
    http:
      url: "${STRIPE_API}/v1/refunds"
      headers: &stripe { Authorization: "Bearer ${STRIPE_KEY}" }
      form:
        payment_intent: "{{ args.payment_intent }}"
        amount: "{{ args.cents }}"
        metadata: { onceward_key: "{{ key }}" }
    outcomes:
      # Neither proves that nothing happened: a 409 means that a request with this key is still running, and a 424
      # that a system outside Stripe failed. Like a 5xx, they are sent again under the same key and then checked.
      - when: response.status in [409, 424]
        is: unknown
      # For the other errors that have no effect, Stripe's header overrides the status.
      - when: response.status in [400, 402, 404] and response.headers["stripe-should-retry"] | default("") == "true"
        is: transient
      - when: response.status == 429 and response.headers["stripe-should-retry"] | default("") == "false"
        is: halt
    output: { id: "{{ response.body.id }}", status: "{{ response.body.status }}" }
    expect: &took output.status in ["succeeded", "pending"]
    # Stripe may complete a request at any time after answering it with a 500. So this check has no `settle`: it can
    # confirm the refund, but "not found" opens a case. Answer `recheck` later, or ask Stripe.
    check:
      http:
        method: GET
        url: "${STRIPE_API}/v1/refunds"
        headers: *stripe
        query: { payment_intent: "{{ args.payment_intent }}", limit: 100 }
      found: key in response.body.data | map(attribute="metadata.onceward_key", default="")
      output: "{{ response.body.data | selectattr('metadata.onceward_key', 'defined') | selectattr('metadata.onceward_key', 'eq', key) | first }}"
      expect: *took
  announce:
    approval: none
    http:
      url: "${SLACK_API}/chat.postMessage"
      headers: { Authorization: "Bearer ${SLACK_TOKEN}" }
    # Slack puts its errors inside a 200. Only those that are known to precede the post count as having no effect:
    # after `internal_error`, `fatal_error` or an undocumented one, the message may have been posted.
    outcomes:
      - when: response.status == 200 and response.body.error | default("") in ["ratelimited", "rate_limited"]
        is: transient
      - when: >-
          response.status == 200 and response.body.error | default("") in
          ["not_authed", "invalid_auth", "token_expired", "token_revoked", "account_inactive", "missing_scope", "not_in_channel"]
        is: halt
      - when: response.status == 200 and response.body.error | default("") in ["channel_not_found", "is_archived", "msg_too_long", "no_text"]
        is: rejected
      - when: response.status == 200 and not response.body.ok
        is: unknown
    output: "{{ response.body.ts }}"
steps:
  - do: refund
    with: { payment_intent: "{{ input.payment_intent }}", cents: "{{ input.cents }}" }
  - do: announce
    with: { channel: "{{ input.channel }}", text: "Refund {{ steps.refund.id }} is {{ steps.refund.status }}." }
output: "{{ steps.refund.id }}"
