version: 1
description: A policy question is answered from the help articles.
team: team.yaml
user: u7
turns:
  - say: How long is the warranty?
    expect:
      status: answered
      handoffs: [knowledge]
      calls: [search_help]
      reply_has: [[2 year, 2-year, two year, two-year]]
