version: 1
description: A shipped order fails the eligibility check, so no one is asked to confirm.
team: team.yaml
user: u7
turns:
  - say: Please cancel order A1001.
    expect:
      failed_calls: [{cancel_order: {order_id: A1001}}]
      approvals: []
      reply_has: [shipped]
      database_changed: false
