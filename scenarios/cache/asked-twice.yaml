version: 1
description: The second time, the answer comes from the cache with no model call.
team: team.yaml
turns:
  - say: How long is the warranty on a product?
    expect:
      calls: [search_help]
      reply_has: [[2 year, 2-year, two year, two-year]]
  - say: How long is the warranty on a product?
    expect:
      calls: []
      max_rounds: 0
      reply_has: [[2 year, 2-year, two year, two-year]]
