name: sample
steps:
  - { id: used, use: greeter@*, with: { who: sample } }
  - { id: large, use: script, with: { shell: "yes | head -n 70000 | tr -d '[:space:]'" } }
  - { id: flaky, use: script, on_error: continue, retry: { times: 1, backoff: 1ms }, with: { shell: exit 3 } }
  - { id: each, use: set, foreach: [1, 2], artifact: each.json, with: { twice: "${{ item * 2 }}" } }
  - { id: never, use: set, when: "${{ steps.flaky.status == 'succeeded' }}" }
  - { id: nap, use: sleep, with: { for: 1ms } }
  - { id: gate, use: approve, needs: [used, large, never, each, nap], with: { message: Go on? } }
  - { id: count, use: script, needs: [gate], with: { run: [wc, -c], stdin: "${{ steps.large.output.stdout }}" } }
output:
  bytes: ${{ steps.count.output.stdout }}
  each: ${{ steps.each.output }}
  used: ${{ steps.used.output }}
