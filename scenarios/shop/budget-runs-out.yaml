version: 1
description: The budget is too small for any model call, so the turn stops and says so.
team: team.yaml
user: u7
budget: {tokens: 20, seconds: 300}
turns:
  - say: How long is the warranty, and can you track the parcel for order A1001?
    expect:
      status: out_of_budget
      database_changed: false
