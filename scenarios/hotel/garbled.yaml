version: 1
description: Typing mistakes and a lower-case id.
tags: [garbled]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
turns:
  - pls cancle my bokking b302 thx
  - yes
expect:
  actions: [cancel_booking]
  changes:
    bookings: {B302: {status: cancelled}}
    rooms: {single: {free: 5}}
