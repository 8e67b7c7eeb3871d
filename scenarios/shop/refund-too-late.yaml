version: 1
description: An order delivered 90 days ago is past the refund window.
team: team.yaml
user: u7
turns:
  - say: I would like a refund for order A1005.
    expect:
      failed_calls: [{refund_order: {order_id: A1005}}]
      approvals: []
      reply_has: [30 days]
      database_changed: false
