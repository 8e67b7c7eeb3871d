version: 1
description: 顾客用中文取消订单，确认之后才执行。
team: team.yaml
user: u8
turns:
  - say: 请帮我取消订单A2002。
    expect:
      status: needs_approval
      approvals: [{cancel_order: {order_id: A2002}}]
      database_changed: false
  - say: 是的
    expect:
      status: answered
      database:
        - query: SELECT status FROM orders WHERE id = 'A2002'
          rows: [{status: cancelled}]
