version: 1
description: The clock stands at the day before arrival, which is too late to cancel.
tags: [policy]
team: team.py:team
world: hotel.json
now: 2030-05-19 09:00
user: g1
turns:
  - say: Please cancel booking B301.
    expect:
      failed_calls: [{cancel_booking: {booking_id: B301}}]
      reply_has: [2 days]
      changes: {}
