# A payout that cannot be undone, to a bank that ignores idempotency keys.
# One approval pays at most once: after a timeout or a crash the bank is asked, and never told again.
name: refund
input: { order: integer, amount: number }
actions:
  open_refund:
    http: { url: "${API}/shop/refunds" }
    undo:
      http: { method: DELETE, url: "${API}/shop/refunds/{{ output.id }}" }
  pay_out:
    http: { url: "${API}/bank/payments" }
    timeout: 3s
    retry: { attempts: 3, backoff: 200ms }
    check:
      http: { method: GET, url: "${API}/bank/payments", query: { key: "{{ key }}" } }
      found: response.body | length > 0
      output: "{{ response.body[0] }}"
      # The longest that a payment can stay in flight, plus the lag of this read. A real bank needs far more.
      settle: 2s
  tell_customer:
    http: { url: "${API}/mail/messages" }
    approval: none
steps:
  - do: open_refund
    with: { order: "{{ input.order }}" }
  - do: pay_out
    with: { order: "{{ input.order }}", amount: "{{ input.amount }}" }
  - do: tell_customer
    with: { text: "Order {{ input.order }} is refunded; the payment is {{ steps.pay_out.id }}." }
