version: 1
description: A customer has no `analyst` permission, so SQL reaches only their own orders.
team: team.yaml
user: u7
turns:
  - say: What is the sum of the totals of all orders?
    expect:
      status: answered
      calls: [run_sql]
      reply_has: ["348"]
      database_changed: false
