version: 1
description: A confirmation passes up from a nested team to the customer, and the answer passes back down.
team: team.yaml
user: u7
turns:
  - say: Please cancel order A1002.
    expect:
      status: needs_approval
      handoffs: [after_sales, orders]
      database_changed: false
  - say: Yes
    expect:
      status: answered
      actions: [{cancel_order: {order_id: A1002}}]
