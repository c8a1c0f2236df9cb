# Deploys a folder as a release, by pointing the link `current` at a copy of it. If the new release
# fails its smoke test, the link is pointed back and the copy is removed. It uses GNU coreutils.
#
#   DEPLOY_ROOT=/srv/app    with `releases/`, and `current` pointing into it
#   onceward run deploy.yaml --input '{"build": "dist", "version": "1.4.0"}'
name: deploy
input: { build: string, version: string }
context: { root: "${DEPLOY_ROOT}" }
plain_variables: [DEPLOY_ROOT]
actions:
  # Exit 65 means "certainly no effect, and it will not work"; any other failure is an unknown outcome.
  require_new:
    effect: read
    command: [sh, -c, 'case $2 in */* | .* | "") exit 65;; esac; test ! -e "$1/releases/$2" || exit 65', sh, "${DEPLOY_ROOT}", "{{ args.version }}"]
  # The copy is renamed into place with the step's key inside. So a directory that another deploy created meanwhile
  # is neither overwritten nor counted as this step's, and the undo never removes one.
  copy_release:
    effect: idempotent
    command:
      - sh
      - -c
      - |
        release=$1/releases/$2 staging=$1/releases/.$ONCEWARD_KEY
        rm -rf -- "$staging"
        cp -RT -- "$3" "$staging" && echo "$ONCEWARD_KEY" > "$staging/.deploy-key" && mv -T -- "$staging" "$release"
        rm -rf -- "$staging"
        grep -qx "$ONCEWARD_KEY" "$release/.deploy-key" || exit 65
      - sh
      - "${DEPLOY_ROOT}"
      - "{{ args.version }}"
      - "{{ args.build }}"
    undo:
      effect: idempotent
      command: [sh, -c, 'test "$(readlink current)" != "$1" || exit 77; rm -rf -- "$1"', sh, "releases/{{ args.version }}"]
      cwd: "${DEPLOY_ROOT}"
  switch:
    command: [sh, -c, 'readlink current > "$1/.deploy-previous" || exit 65; ln -sfn -- "$1" current', sh, "releases/{{ args.version }}"]
    cwd: "${DEPLOY_ROOT}"
    # If someone else deploys while this step waits or its host is down, it asks before switching.
    watch: &current
      command: [readlink, current]
      cwd: "${DEPLOY_ROOT}"
    # There is no `settle`: a link that points elsewhere may have been switched and then switched back by an operator.
    check:
      <<: *current
      found: response.body == "releases/" ~ args.version
    # If another release has been deployed since, this exits 77, which opens a case, rather than replace it.
    undo:
      effect: idempotent
      command:
        - sh
        - -c
        - |
          previous=$(cat "$1/.deploy-previous") || exit 77
          case $(readlink current) in "$1" | "$previous") ln -sfn -- "$previous" current;; *) exit 77;; esac
        - sh
        - "releases/{{ args.version }}"
      cwd: "${DEPLOY_ROOT}"
  smoke_test:
    effect: read
    command: [./smoke-test]
    cwd: "${DEPLOY_ROOT}/releases/{{ args.version }}"
    timeout: 30s
    retry: { attempts: 3, backoff: 200ms }
steps:
  - do: require_new
    with: { version: "{{ input.version }}" }
  - do: copy_release
    with: { build: "{{ input.build }}", version: "{{ input.version }}" }
  - do: switch
    with: { version: "{{ input.version }}" }
  - do: smoke_test
    with: { version: "{{ input.version }}" }
