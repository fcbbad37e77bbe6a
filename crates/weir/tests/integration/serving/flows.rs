//! The flows that these tests serve. Each script appends a line to a file when it starts.

pub(crate) const ADD_FLOW: &str = r#"
name: add
description: Adds one.
inputs:
  n: { type: integer, minimum: 0 }
  label: { type: string, pattern: '^[a-z]+$', default: plain }
steps:
  - { id: sum, use: set, with: { n: "${{ inputs.n + 1 }}" } }
  - { id: small, use: assert, with: { that: "${{ steps.sum.output.n < 100 }}", message: too large } }
output:
  n: ${{ steps.sum.output.n }}
  verdict: "${{ steps.sum.output.n > 9 ? 'big' : 'small' }}"
"#;

pub(crate) const NOTE_FLOW: &str = r#"
name: note
inputs: { text: string }
steps:
  - id: write
    use: script
    artifact: stdout.txt
    with: { shell: 'printf "%s\n" "$TEXT" | tee -a calls.log', env: { TEXT: "${{ inputs.text }}" } }
output: { stdout: "${{ steps.write.output.stdout }}" }
"#;

/// Runs until the file `go-<name>` exists.
pub(crate) const BLOCKING_FLOW: &str = r#"
name: blocking
inputs: { name: string }
steps:
  - id: blocking
    use: script
    idempotent: true
    with:
      shell: 'echo "$NAME" >> started; until test -e "go-$NAME"; do sleep 0.02; done'
      env: { NAME: "${{ inputs.name }}" }
"#;

pub(crate) const APPROVAL_FLOW: &str = r#"
name: gated
steps:
  - sequence:
      - { id: before, use: script, with: { shell: echo before >> calls.log } }
      - { id: ok, use: approve, with: { message: Ship it? } }
      - { id: after, use: script, with: { shell: echo after >> calls.log } }
output: { by: "${{ steps.ok.output.by }}", note: "${{ steps.ok.output.note }}" }
"#;

pub(crate) const SURVEY_FLOW: &str = r#"
name: survey
steps:
  - id: form
    use: ask
    with: { questions: [{ id: size, label: Size, kind: select, options: [s, m] }] }
output: { size: "${{ steps.form.output.size }}" }
"#;
