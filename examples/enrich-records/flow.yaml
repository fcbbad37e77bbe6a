name: enrich-records
description: >-
  Pages through a GitHub repository's contributors, and adds each one's profile. A profile that cannot be fetched is
  null, and the run fails if too many are missing. The records are saved as contributors.json.

inputs:
  repository: { type: string, pattern: '^[\w-]+/[\w.-]+$', description: The repository's owner and name. }
  max_missing_percent:
    { type: number, minimum: 0, maximum: 100, default: 10, description: The percentage of profiles that may be missing. }

steps:
  # Not an input: a caller who controlled the URL could obtain the token.
  - id: github
    use: set
    with: { url: "https://api.github.com" }

  - id: pages
    max: 50
    until: ${{ !contains(steps.page.output.headers.link ?? '', 'rel="next"') }}
    repeat:
      - id: page
        use: http
        retry: 5
        with:
          url: ${{ steps.github.output.url }}/repos/${{ inputs.repository }}/contributors
          query: { per_page: 100, page: "${{ round }}" }
          bearer: ${{ secret:GITHUB_TOKEN }}
          schema: { type: array, items: { fields: { login: string, contributions: integer } } }

  - id: listed
    use: set
    with:
      people: ${{ flatten(map(rounds.page, page => page.data)) }}

  # Each item is journaled and retried independently, so a resumed run fetches only the remaining items.
  - id: profiles
    use: http
    foreach: ${{ steps.listed.output.people }}
    concurrency: 4
    retry: { times: 3, backoff: 2s }
    timeout: 30s
    on_error: continue
    with:
      url: ${{ steps.github.output.url }}/users/${{ urlencode(item.login) }}
      bearer: ${{ secret:GITHUB_TOKEN }}
    returns:
      name: { type: string, optional: true }
      company: { type: string, optional: true }

  - id: records
    use: set
    artifact: contributors.json
    with:
      data: |-
        ${{ map(steps.listed.output.people, (person, i) => {
          login: person.login,
          contributions: person.contributions,
          name: steps.profiles.output[i].data.name ?? null,
          company: steps.profiles.output[i].data.company ?? null
        }) }}

  - id: complete_enough
    use: assert
    needs: [records]
    with:
      that: ${{ length(steps.profiles.errors) * 100 <= inputs.max_missing_percent * length(steps.listed.output.people) }}
      message: ${{ length(steps.profiles.errors) }} of ${{ length(steps.listed.output.people) }} profiles are missing.

output:
  verdict: "${{ steps.profiles.errors == [] ? 'complete' : 'partial' }}"
  records: ${{ length(steps.listed.output.people) }}
  missing: |-
    ${{ map(steps.profiles.errors, error => {login: steps.listed.output.people[error.index].login, why: error.message}) }}
