version: 1
description: A flow finds last week's large orders, groups them by customer, and has the summary written and reviewed.
team: team.yaml
permissions: [analyst]
turns:
  - say: Write the report on last week's large orders.
    expect:
      status: answered
      handoffs: [draft, verdict]
      calls: [{large_orders: {minimum: 1000}}]
      reply_has: [Acme Foods, ["4300", "4,300"], Birch Books, ["2500", "2,500"]]
      reply_lacks: [Cedar, Delta, Elm]
