name: agent
steps:
  - { id: work, use: agent, artifact: answer.txt, with: { prompt: Answer. } }
  - { id: answered, use: assert, with: { that: "${{ steps.work.output.text == 'done' }}" } }
