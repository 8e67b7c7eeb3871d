version: 1
description: The customer sees the total, confirms, and gets a new order.
team: team.yaml
user: u7
turns:
  - say: I want to buy 2 desk lamps.
    expect:
      approvals: [{place_order: {quantity: 2}}]
      reply_has: ["70.00"]
      database_changed: false
  - say: Yes
    expect:
      status: answered
      database:
        - query: SELECT customer, quantity, total, stock FROM orders JOIN products USING (sku) WHERE id = 'A2004'
          rows: [{customer: u7, quantity: 2, total: 70, stock: 10}]
