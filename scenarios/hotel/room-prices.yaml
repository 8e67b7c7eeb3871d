version: 1
description: The price of each kind of room, from a table of cases.
tags: [read]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
cases: room-prices.csv
turns:
  - say: "{{question}}"
    expect:
      handoffs: [rooms]
      calls: [room_rates]
      reply_has: ["{{price}}"]
