version: 1
description: An operator rejects a refund, and no money moves.
team: team.yaml
user: u7
turns:
  - say: Please refund order A1004.
    expect:
      status: needs_approval
  - reject: refund_order
    note: The item has not been returned.
    expect:
      approvals: []
expect:
  actions: []
  database_changed: false
