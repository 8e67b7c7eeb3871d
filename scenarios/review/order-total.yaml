version: 1
description: The customer gets only a total that a tool gave.
team: team.yaml
user: u7
turns:
  - say: What was the total of order A1003?
    expect:
      status: answered
      calls: [{get_order: {order_id: A1003}}]
      reply_has: ["49"]
