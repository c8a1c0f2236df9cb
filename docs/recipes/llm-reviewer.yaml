# Has a model on an OpenAI-compatible API review a text.
#
#   OPENAI_API=https://api.openai.com/v1  OPENAI_KEY=sk-...  MODEL=...
#   onceward run llm-reviewer.yaml --input '{"text": "..."}'
name: llm_reviewer
input: { text: string }
context: { model: "${MODEL}" }
plain_variables: [MODEL]
actions:
  review:
    agent: reviewer
    effect: read
    timeout: 2m
    retry: { attempts: 4, backoff: 500ms }
    http:
      url: "${OPENAI_API}/chat/completions"
      headers: { Authorization: "Bearer ${OPENAI_KEY}" }
      json:
        model: "${MODEL}"
        response_format: { type: json_object }
        messages:
          - role: system
            content: 'Review the text. Answer in JSON: {"verdict": "pass" or "rewrite", "notes": "why"}'
          - { role: user, content: "{{ args.text }}" }
    outcomes:
      # A spent quota is a 429 like a rate limit, but waiting does not help.
      - when: response.status == 429 and response.body.error.type == "insufficient_quota"
        is: halt
    # The answer is JSON inside the message's text. If it does not parse or has no verdict, the model is asked again.
    output: "{{ response.body.choices[0].message.content | fromjson }}"
    expect: output.verdict in ["pass", "rewrite"]
    examples: [{ verdict: pass, notes: "" }, { verdict: rewrite, notes: unclear }]
steps:
  - do: review
    with: { text: "{{ input.text }}" }
output: "{{ steps.review }}"
