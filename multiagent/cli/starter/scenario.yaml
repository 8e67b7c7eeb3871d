version: 1
team: team.yaml
user: u7
turns:
  - say: What is the status of order A1001?
    expect:
      status: answered
      calls: [{get_order: {order_id: A1001}}]
      reply_has: [shipped]
  - say: Please cancel order A1002.
    expect:
      status: needs_approval
      changes: {}
  - say: Yes
    expect:
      changes: {orders: {A1002: {status: cancelled}}}
