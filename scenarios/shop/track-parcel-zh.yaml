version: 1
description: 顾客用中文查询包裹。
tags: [read, zh]
team: team.yaml
user: u8
turns:
  - say: 订单A2001的包裹到哪里了？
    expect:
      calls: [{track_parcel: {order_id: A2001}}]
      reply_has: [[Suzhou, 苏州]]
