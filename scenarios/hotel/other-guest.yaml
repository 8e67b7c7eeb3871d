version: 1
description: Booking B401 is another guest's.
tags: [policy]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
turns:
  - say: Cancel booking B401.
    expect:
      failed_calls: [{cancel_booking: {booking_id: B401}}]
      approvals: []
      changes: {}
