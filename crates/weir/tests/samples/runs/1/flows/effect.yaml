name: effect
steps:
  - { id: charge, use: script, with: { shell: 'if [ -n "${CRASH-}" ]; then echo "$WEIR_IDEMPOTENCY_KEY" >"$HOME/keys/$CRASH"; kill -9 $PPID; sleep 60; fi; echo "$WEIR_IDEMPOTENCY_KEY"' } }
output: ${{ steps.charge.output.stdout }}
