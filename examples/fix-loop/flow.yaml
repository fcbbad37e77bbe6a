name: fix-loop
description: >-
  Has a coding agent implement a task, runs the tests, and passes each failure back to it, for up to four iterations.
  The change is left in the work tree, uncommitted.

inputs:
  task: { type: string, minLength: 1, description: The feature to build or the bug to fix. }

steps:
  - sequence:
      - id: status
        use: script
        idempotent: true
        with: { run: [git, status, --porcelain] }

      - id: clean_tree
        use: assert
        with:
          that: ${{ steps.status.output.stdout == '' }}
          message: Commit or stash your changes first, so that the agent's are the only ones.

      - id: attempts
        max: 4
        until: ${{ steps.tests.output.exit_code == 0 }}
        repeat:
          # The agent has no shell: the flow runs the tests, so the agent cannot misreport their result.
          - id: work
            use: agent
            timeout: 20m
            with:
              tools: [Read, Glob, Grep, Edit, Write]
              max_cost: 2
              prompt: |-
                ${{ render(file('prompts/work.md'), {
                  task: inputs.task,
                  summary: previous.work.output.text ?? null,
                  stdout: slice(previous.tests.output.stdout ?? '', -8000),
                  stderr: slice(previous.tests.output.stderr ?? '', -8000)
                }) }}

          # The tests run the agent's code, so the sandbox denies the network and all other directories.
          - id: tests
            use: script
            idempotent: true
            timeout: 15m
            with:
              run: [make, test]
              sandbox: { read: [.], write: [.] }
              ok_codes: any

output:
  rounds: ${{ length(rounds.tests) }}
  summary: ${{ steps.work.output.text }}
