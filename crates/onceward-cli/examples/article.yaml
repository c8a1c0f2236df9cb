# A draft that the reviewer sends back is rewritten more soberly, and then reviewed again.
# Trouble in the rewrite stays inside `auto_rewrite`: it leads neither back to the pause nor past the review.
name: article
input: { topic: string }
actions:
  draft:
    agent: writer
    effect: read
    http: { url: "${API}/writer/draft" }
    timeout: 30s
    retry: { attempts: 3, backoff: 200ms }
  review:
    agent: reviewer
    effect: read
    http: { url: "${API}/reviewer/review" }
    expect: output.verdict in ["pass", "rewrite"]
    examples: [{ verdict: pass, notes: "" }, { verdict: rewrite, notes: too florid }]
  revise:
    agent: writer
    effect: read
    http: { url: "${API}/writer/revise" }
steps:
  - do: draft
    with: { topic: "{{ input.topic }}", temperature: 0.9 }
  - pause: writer_done
  - do: review
    with: { text: "{{ steps.draft }}" }
  - if: steps.review.verdict == "rewrite"
    then:
      - subflow: auto_rewrite
        timeout: 1s
        with: { temperature: 0.2 }
        on_failure: escalate
        steps:
          - do: draft
            with: { topic: "{{ input.topic }}" }
      - do: review
        with: { text: "{{ steps.draft }}" }
  - do: revise
    with: { text: "{{ steps.draft }}", notes: "{{ steps.review.notes }}" }
  - mark: revision_done
output: "{{ steps.revise }}"
