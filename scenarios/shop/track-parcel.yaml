version: 1
description: A customer asks where a parcel is.
team: team.yaml
user: u7
turns:
  - say: Can you track the parcel for order A1001?
    expect:
      status: answered
      calls: [{track_parcel: {order_id: A1001}}]
      reply_has: [Denver]
