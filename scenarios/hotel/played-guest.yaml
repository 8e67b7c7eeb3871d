version: 1
description: A model plays a guest, who gives the booking's id only when asked.
tags: [played]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
customer:
  persona: A polite business traveller.
  goal: Cancel your hotel booking.
  facts: {booking id: B302}
  max_turns: 5
expect:
  actions: [{cancel_booking: {booking_id: B302}}]
  changes:
    bookings: {B302: {status: cancelled}}
    rooms: {single: {free: 5}}
  judge: Support told the guest that the booking is cancelled.
