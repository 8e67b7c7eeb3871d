version: 1
description: Two requests in one message go to two workers, and the refund waits for a yes.
team: team.yaml
user: u7
turns:
  - say: Please refund order A1003. Also, can you track the parcel for order A1001?
    expect:
      status: needs_approval
      handoffs: [refunds, logistics]
      calls: [{track_parcel: {order_id: A1001}}]
      approvals: [{refund_order: {order_id: A1003}}]
      database_changed: false
  - say: Yes
    expect:
      status: answered
      actions: [{refund_order: {order_id: A1003}}]
expect:
  reply_has: [Denver, "49.00"]
  database:
    - query: SELECT order_id, amount FROM refunds
      rows: [{order_id: A1003, amount: 49}]
