version: 1
description: 客人用中文查询一笔费用。
tags: [read, zh]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g2
turns:
  - say: 账单上的C81是什么费用？多少钱？
    expect:
      calls: [{get_charge: {charge_id: C81}}]
      reply_has: ["95"]
      changes: {}
