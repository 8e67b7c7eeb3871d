version: 1
description: Checks a draft against the facts, and says whether it passes
instructions: prompt.md
variables:
  criteria: every name and number in it agrees with the facts, and nothing important is left out
output:
  type: object
  properties:
    passed: {type: boolean}
    reason: {type: string}
  required: [passed, reason]
  additionalProperties: false
