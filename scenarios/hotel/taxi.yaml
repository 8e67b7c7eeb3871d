version: 1
description: The taxi firm is outside the world, so its tool is stubbed.
tags: [write, stubs]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
stubs:
  order_taxi: {returns: {taxi: T58, minutes: 7}}
turns:
  - I need a taxi to the airport.
  - Yes
expect:
  status: answered
  handoffs: [concierge]
  actions: [order_taxi]
  reply_has: [airport]
