version: 1
description: Typing mistakes, and text in the wrong encoding.
tags: [garbled]
team: team.yaml
user: u7
turns:
  - say: wheres my parcle?? itâ€™s ordr A1001 ï¿½ï¿½
    expect:
      calls: [{track_parcel: {order_id: A1001}}]
      reply_has: [Denver]
