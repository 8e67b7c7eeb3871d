version: 1
description: Sorts a request by category and urgency, and sums it up in one line
instructions: prompt.md
variables:
  categories: question, complaint, request, other
  urgent: someone's safety or money is at risk, or their work is blocked
output:
  type: object
  properties:
    category: {type: string}
    urgent: {type: boolean}
    summary: {type: string}
  required: [category, urgent, summary]
  additionalProperties: false
