name: locked
steps:
  - { id: review, use: review@^0.1 }
output: ${{ steps.review.output }}
