version: 1
description: A confirmed cancellation changes the order and returns the stock.
team: team.yaml
user: u7
turns:
  - say: Please cancel order A1002.
    expect:
      status: needs_approval
      approvals: [{cancel_order: {order_id: A1002}}]
      database_changed: false
  - say: Yes, please.
    expect:
      status: answered
      actions: [{cancel_order: {order_id: A1002}}]
      database:
        - query: SELECT status, stock FROM orders JOIN products USING (sku) WHERE id = 'A1002'
          rows: [{status: cancelled, stock: 42}]
