name: backoff
steps:
  - { id: flaky, use: script, retry: { times: 1, backoff: 3s }, with: { shell: 'test -z "${FAIL-}"; echo recovered' } }
output: ${{ steps.flaky.output.stdout }}
