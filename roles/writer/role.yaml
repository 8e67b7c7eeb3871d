version: 1
description: Writes summaries, notes and messages from the facts that it is given
instructions: prompt.md
variables:
  audience: a busy reader
  style: short, plain sentences
