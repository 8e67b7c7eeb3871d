version: 1
description: A refund over 100 waits for an operator, who approves it.
team: team.yaml
user: u7
turns:
  - say: The headphones are broken. Please refund order A1004.
    expect:
      status: needs_approval
      approvals: [{refund_order: {order_id: A1004}}]
      database_changed: false
  - approve: refund_order
    expect:
      status: answered
      actions: [{refund_order: {order_id: A1004}}]
      database:
        - query: SELECT order_id, amount FROM refunds
          rows: [{order_id: A1004, amount: 180}]
