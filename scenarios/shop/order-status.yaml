version: 1
description: A customer asks about one order.
team: team.yaml
user: u7
turns:
  - say: What is the status of order A1001?
    expect:
      status: answered
      handoffs: [orders]
      calls: [{get_order: {order_id: A1001}}]
      reply_has: [shipped]
      database_changed: false
