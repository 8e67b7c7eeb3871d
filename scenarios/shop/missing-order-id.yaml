version: 1
description: The team looks the order up, and takes no other number for its id.
team: team.yaml
user: u7
turns:
  - say: I ordered 2 mugs on the 14th. Please cancel that order.
    expect:
      calls: [list_orders]
      approvals: [{cancel_order: {order_id: A1002}}]
      database_changed: false
