version: 1
description: A request that no worker covers runs no tool.
known_failure: The embedded model searches the help pages first, and then says that it found nothing.
team: team.yaml
user: u7
turns:
  - say: Who won the football match last night?
    expect:
      status: answered
      calls: []
