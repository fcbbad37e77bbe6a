name: pr-review
description: >-
  Runs a pull request's tests, requests three model reviews, and posts one comment. The verdict is `pass` if the
  tests pass and no review finds a blocker, and `hold` otherwise.

inputs:
  repository: { type: string, pattern: '^[\w-]+/[\w.-]+$', description: The repository's owner and name. }
  number: { type: integer, minimum: 1, description: The pull request's number. }

steps:
  # Not an input: a caller who controlled the URL could obtain the token.
  - id: github
    use: set
    with: { url: "https://api.github.com/repos/${{ inputs.repository }}" }

  - id: pull
    use: http
    retry: 3
    with:
      url: ${{ steps.github.output.url }}/pulls/${{ inputs.number }}
      bearer: ${{ secret:GITHUB_TOKEN }}
    returns:
      title: string
      base: { fields: { sha: string } }
      head: { fields: { sha: string } }

  - id: checkout
    use: script
    idempotent: true
    with: { run: [git, rev-parse, HEAD] }

  - id: same_commit
    use: assert
    with:
      that: ${{ trim(steps.checkout.output.stdout) == steps.pull.output.data.head.sha }}
      message: Check out ${{ steps.pull.output.data.head.sha }}, the head of the pull request, and run this again.

  # The tests are untrusted code. In the sandbox they have no network, no token, and no other directory.
  - id: tests
    use: script
    needs: [same_commit]
    idempotent: true
    timeout: 30m
    with:
      run: [make, test]
      sandbox: { read: [.], write: [.] }
      ok_codes: any

  # Fetched by commit hash, so that a push during the run cannot change what is reviewed.
  - id: diff
    use: http
    needs: [same_commit]
    retry: 3
    with:
      url: ${{ steps.github.output.url }}/compare/${{ steps.pull.output.data.base.sha }}...${{ steps.pull.output.data.head.sha }}
      headers: { accept: application/vnd.github.diff }
      bearer: ${{ secret:GITHUB_TOKEN }}

  - id: reviews
    use: prompt
    foreach:
      - "correctness: wrong results, races, and errors that are lost"
      - "security: injection, leaked secrets, and missing checks of access"
      - "tests: changed behaviour that no test would notice breaking"
    with:
      model: anthropic/claude-sonnet-5-6
      system: ${{ file('prompts/reviewer.md') }}
      prompt: |
        Look only at ${{ item }}.

        <title>${{ steps.pull.output.data.title }}</title>
        <diff>
        ${{ steps.diff.output.text }}
        </diff>
    returns:
      findings:
        type: array
        maxItems: 10
        items:
          fields: { severity: { enum: [blocker, suggestion] }, file: string, note: { type: string, maxLength: 600 } }

  - id: found
    use: set
    with:
      tests_pass: ${{ steps.tests.output.exit_code == 0 }}
      findings: ${{ flatten(map(steps.reviews.output, review => review.data.findings)) }}

  # An `assert` is a gate in the receipt. This one lets the run continue, so that the comment is posted either way.
  - id: gate
    use: assert
    on_error: continue
    with:
      that: ${{ steps.found.output.tests_pass && all(steps.found.output.findings, each => each.severity != 'blocker') }}
      message: The tests failed, or a review found a blocker.

  - id: judged
    use: set
    with:
      verdict: "${{ steps.gate.status == 'succeeded' ? 'pass' : 'hold' }}"
      commit: ${{ steps.pull.output.data.head.sha }}

  # GitHub ignores idempotency keys, so there is no `retry`. After a crash here, `weir resume` asks before it posts again.
  - id: comment
    use: http
    with:
      url: ${{ steps.github.output.url }}/issues/${{ inputs.number }}/comments
      method: POST
      bearer: ${{ secret:GITHUB_TOKEN }}
      json:
        body: "${{ render(file('comment.md.hbs'), {judged: steps.judged.output, found: steps.found.output}) }}"
    returns: { html_url: string }

output:
  verdict: ${{ steps.judged.output.verdict }}
  tests_pass: ${{ steps.found.output.tests_pass }}
  findings: ${{ steps.found.output.findings }}
  comment: ${{ steps.comment.output.data.html_url }}
