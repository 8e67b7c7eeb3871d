version: 1
description: 客人用中文加订早餐。
tags: [write, zh]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g2
turns:
  - 请给预订B401加早餐。
  - 好的
expect:
  actions: [{add_breakfast: {booking_id: B401}}]
  changes:
    bookings: {B401: {breakfast: true}}
