# Makes a branch at a commit, and opens a pull request from it. If that is refused, the branch is deleted again.
#
#   GITHUB_API=https://api.github.com  GITHUB_TOKEN=...
#   onceward run github-pull-request.yaml \
#     --input '{"owner": "...", "repo": "...", "branch": "fix/typo", "sha": "...", "base": "main", "title": "Fix a typo"}'
name: github_pull_request
input: { owner: string, repo: string, branch: string, sha: string, base: string, title: string }
actions:
  # This has no check, because a branch does not record who created it. One with the same name and commit may be
  # someone else's, which the undo would then delete. So an unknown outcome opens a case.
  create_branch:
    http:
      url: "${GITHUB_API}/repos/{{ args.owner }}/{{ args.repo }}/git/refs"
      headers: &github
        Authorization: "Bearer ${GITHUB_TOKEN}"
        Accept: application/vnd.github+json
        X-GitHub-Api-Version: "2022-11-28"
      json: { ref: "refs/heads/{{ args.branch }}", sha: "{{ args.sha }}" }
    outcomes: &outcomes
      # A rate limit can be a 403, which would otherwise mean "no permission".
      - when: response.status in [403, 429] and "retry-after" in response.headers
        is: transient
      - when: response.status in [403, 429] and response.headers["x-ratelimit-remaining"] | default("") == "0"
        is: transient
        retry_after: "{{ response.headers['x-ratelimit-reset'] | int - response.received }}"
      - when: response.status in [403, 429] and "secondary rate limit" in response.body | tojson
        is: transient
        retry_after: 1m
      # GitHub answers 404 when the token has no access, so a 404 says nothing about the branch or the pull request.
      - when: response.status == 404
        is: halt
      # What exists already is someone else's. Counting it as applied would let a rollback delete it.
      - when: response.status == 422 and "already exists" in response.body | tojson
        is: halt
    undo:
      http:
        method: DELETE
        url: "${GITHUB_API}/repos/{{ args.owner }}/{{ args.repo }}/git/refs/heads/{{ args.branch }}"
        headers: *github
      outcomes: *outcomes
      # This listing is a 200 even if the branch is gone. There is no `settle`: a branch that is listed may have
      # been created again by someone else, so it is not deleted a second time.
      check:
        http:
          method: GET
          url: "${GITHUB_API}/repos/{{ args.owner }}/{{ args.repo }}/git/matching-refs/heads/{{ args.branch }}"
          headers: *github
        outcomes: *outcomes
        found: ("refs/heads/" ~ args.branch) not in response.body | map(attribute="ref")
  open_pull_request:
    http:
      url: &pulls "${GITHUB_API}/repos/{{ args.owner }}/{{ args.repo }}/pulls"
      headers: *github
      json: { head: "{{ args.branch }}", base: "{{ args.base }}", title: "{{ args.title }}", body: "<!-- {{ key }} -->" }
    outcomes: *outcomes
    # The key in the body tells this pull request from others of the same branch. It may have been closed or merged
    # since, hence `state: all`. There is no `settle`: GitHub gives no bound on lag, and the body can be edited.
    check:
      http:
        method: GET
        url: *pulls
        headers: *github
        query: { head: "{{ args.owner }}:{{ args.branch }}", state: all, per_page: 100 }
      outcomes: *outcomes
      found: ("<!-- " ~ key ~ " -->") in response.body | map(attribute="body")
      output: "{{ response.body | selectattr('body', 'eq', '<!-- ' ~ key ~ ' -->') | first }}"
    undo:
      effect: idempotent
      http:
        method: PATCH
        url: "${GITHUB_API}/repos/{{ args.owner }}/{{ args.repo }}/pulls/{{ output.number }}"
        headers: *github
        json: { state: closed }
      outcomes: *outcomes
      # Closing does not undo a merge.
      expect: not output.merged
steps:
  - subflow: propose
    with: { owner: "{{ input.owner }}", repo: "{{ input.repo }}", branch: "{{ input.branch }}" }
    steps:
      - do: create_branch
        with: { sha: "{{ input.sha }}" }
      - do: open_pull_request
        with: { base: "{{ input.base }}", title: "{{ input.title }}" }
output: "{{ steps.open_pull_request.html_url }}"
