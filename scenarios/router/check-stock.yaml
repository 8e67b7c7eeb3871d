version: 1
description: A clear request goes straight to its worker.
team: team.yaml
user: u7
turns:
  - say: Do you have any headphones in stock?
    expect:
      status: answered
      handoffs: [inventory]
      calls: [check_stock]
      reply_has: [["3", three]]
