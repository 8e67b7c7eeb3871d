version: 1
description: A cancellation frees the room, and nothing else changes.
tags: [write]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
turns:
  - Please cancel booking B301.
  - Yes
expect:
  actions: [{cancel_booking: {booking_id: B301}}]
  changes:
    bookings: {B301: {status: cancelled}}
    rooms: {double: {free: 3}}
