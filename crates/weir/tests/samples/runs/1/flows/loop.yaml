name: loop
steps:
  - id: poll
    max: 5
    until: ${{ round == 3 }}
    repeat:
      - { id: count, use: set, with: { total: "${{ (previous.count.output.total ?? 0) + round }}" } }
      - { id: call, use: script, idempotent: true, when: "${{ round == 2 }}", with: { shell: 'if [ -n "${CRASH-}" ]; then echo "$WEIR_IDEMPOTENCY_KEY" >"$HOME/keys/$CRASH"; kill -9 $PPID; sleep 60; fi; echo "$WEIR_IDEMPOTENCY_KEY"' } }
output: { totals: "${{ map(rounds.count, count => count.total) }}", calls: "${{ map(compact(rounds.call), call => call.stdout) }}" }
