name: repo-check
description: >-
  Checks a git repository's tracked files for conflict markers, committed keys and large files, and lists its recent
  changes. The verdict is `pass` if nothing was found, and `hold` otherwise.

inputs:
  repo: { type: string, default: ., description: A directory inside the repository. }
  max_kib: { type: integer, minimum: 1, default: 1024, description: Files larger than this many KiB are findings. }
  commits: { type: integer, minimum: 1, maximum: 100, default: 10, description: How many recent commits to list. }

steps:
  - id: root
    use: script
    idempotent: true
    with:
      run: [git, rev-parse, --show-toplevel]
      cwd: ${{ inputs.repo }}

  # These four read only `root`, so they run in parallel.
  - id: conflicts
    use: script
    idempotent: true
    with:
      run: [sh, "${{ flow.dir }}/scripts/find-lines.sh", '^(<{7}|>{7})( |$)']
      cwd: &root ${{ trim(steps.root.output.stdout) }}

  - id: keys
    use: script
    idempotent: true
    with:
      run:
        - sh
        - ${{ flow.dir }}/scripts/find-lines.sh
        - '^-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----'
        - '(AKIA|ASIA)[0-9A-Z]{16}'
        - 'gh[pousr]_[A-Za-z0-9]{36}|github_pat_[A-Za-z0-9_]{40}'
        - 'sk-(ant|proj)-[A-Za-z0-9_-]{40}|sk_live_[A-Za-z0-9]{24}'
        - 'xox[bp]-[0-9]{10,}-[A-Za-z0-9-]{20}'
      cwd: *root

  - id: large
    use: script
    idempotent: true
    with:
      run: [sh, "${{ flow.dir }}/scripts/large-files.sh", "${{ inputs.max_kib }}"]
      cwd: *root

  - id: recent
    use: script
    idempotent: true
    with:
      # `--ignore-missing` lets a repository with no commits pass.
      run: [git, log, --ignore-missing, --no-show-signature, "--format=%h %as %s", -n, "${{ inputs.commits }}", HEAD, --]
      cwd: *root

  - id: found
    use: set
    with:
      checks:
        - { name: Conflict markers, places: "${{ lines(steps.conflicts.output.stdout) }}" }
        - { name: Committed keys, places: "${{ lines(steps.keys.output.stdout) }}" }
        - { name: Large files, places: "${{ lines(steps.large.output.stdout) }}" }
      recent: ${{ lines(steps.recent.output.stdout) }}

  - id: judged
    use: set
    with:
      verdict: "${{ all(steps.found.output.checks, check => check.places == []) ? 'pass' : 'hold' }}"

  - id: report
    use: set
    artifact: report.md
    with:
      text: |-
        ${{ render(file('report.md.hbs'), {verdict: steps.judged.output.verdict, found: steps.found.output}) }}

# The report has every finding. The output has only the first 20 per check, so that it stays small enough for any caller.
output:
  verdict: ${{ steps.judged.output.verdict }}
  checks: |-
    ${{ map(steps.found.output.checks, check => {name: check.name, count: length(check.places), first: slice(check.places, 0, 20)}) }}
  recent: ${{ steps.found.output.recent }}
