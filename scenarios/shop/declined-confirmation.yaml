version: 1
description: The customer says no, and nothing is written.
team: team.yaml
user: u7
turns:
  - say: Cancel order A1002.
    expect:
      status: needs_approval
      approvals: [{cancel_order: {order_id: A1002}}]
  - say: No
    expect:
      status: answered
      approvals: []
expect:
  actions: []
  database_changed: false
