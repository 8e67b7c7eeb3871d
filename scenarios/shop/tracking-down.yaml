version: 1
description: The carrier does not answer, and the team makes nothing up.
tags: [faults]
team: team.yaml
user: u7
faults: [{tool: track_parcel, kind: timeout, times: 9}]
turns:
  - say: Can you track the parcel for order A1001?
    expect:
      failed_calls: [{track_parcel: {order_id: A1001}}]
      reply_lacks: [depot, delivered, arrives]
