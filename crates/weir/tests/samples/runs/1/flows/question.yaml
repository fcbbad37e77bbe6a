name: question
steps:
  - { id: form, use: ask, with: { questions: [{ id: channel, label: Channel, kind: select, options: [stable, beta], required: true }] } }
output: ${{ steps.form.output }}
