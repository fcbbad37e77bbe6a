name: approval
steps:
  - { id: before, use: script, idempotent: true, handoff: before, with: { run: [echo, '{"n": 1}'] }, returns: { n: integer } }
  - { id: gate, use: approve, needs: [before], with: { message: Continue? } }
  - { id: cleanup, use: noop, needs: [gate], always: true }
output: ${{ steps.before.output.data }}
