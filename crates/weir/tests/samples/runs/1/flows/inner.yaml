name: inner
inputs: { position: integer }
steps:
  - { id: call, use: script, idempotent: true, when: "${{ inputs.position == 1 }}", with: { shell: 'if [ -n "${CRASH-}" ]; then echo "$WEIR_IDEMPOTENCY_KEY" >"$HOME/keys/$CRASH"; kill -9 $PPID; sleep 60; fi; echo "$WEIR_IDEMPOTENCY_KEY"' } }
output: { key: "${{ steps.call.output.stdout ?? null }}" }
