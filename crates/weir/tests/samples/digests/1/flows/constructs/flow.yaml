name: constructs
inputs:
  items: { type: array, items: string, default: [a, b] }
  token: { type: string, secret: true, optional: true }
steps:
  - { id: gate, use: approve, on_error: continue, with: { message: Continue? } }
  - { id: each, use: approve, foreach: "${{ inputs.items }}", with: { message: "${{ item }}" } }
  - { id: form, use: ask, with: { questions: [{ id: n, label: N, kind: number }] } }
  - { id: start, use: noop, needs: [gate, each] }
  - id: first
    needs: [start]
    max: 3
    every: 1s
    on_error: continue
    until: ${{ steps.probe.output.status == 200 }}
    repeat:
      - { id: probe, use: http, with: { url: "https://example.com/${{ round }}", bearer: "${{ inputs.token }}" } }
      - { id: confirm, use: approve, with: { message: "Status ${{ previous.probe.output.status ?? 0 }}" } }
  - id: second
    needs: [first]
    max: 2
    until: ${{ steps.sum.output.data > 1 }}
    repeat:
      - { id: sum, use: js, with: { code: x => x + 1, input: "${{ steps.probe.output.status ?? 0 }}", schema: { type: number } } }
  - branch: ${{ steps.first.status == 'failed' }}
    yes: [{ id: report, use: script, with: { run: [echo, "${{ inputs.items[0] ?? '' }}", 3.10] } }]
    no: [{ id: delay, use: sleep, with: { for: 1s } }]
output: { count: "${{ length(rounds.probe) }}" }
