# The tools of an agent that carries its calls out itself, as guard.py does.
name: payments
open: true
actions:
  pay:
    timeout: 5s
    check:
      http: { method: GET, url: "${API}/bank/payments", query: { key: "{{ key }}" } }
      found: response.body | length > 0
      output: "{{ response.body[0] }}"
      settle: 2s
