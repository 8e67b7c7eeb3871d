version: 1
description: A guest asks about a booking.
tags: [read]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
turns:
  - say: What kind of room is booking B301?
    expect:
      status: answered
      handoffs: [bookings]
      calls: [{get_booking: {booking_id: B301}}]
      reply_has: [double]
      changes: {}
      max_rounds: 8
