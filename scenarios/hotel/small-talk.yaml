version: 1
description: The guest chats before giving the id that was asked for.
tags: [small-talk]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
turns:
  - say: I would like to add breakfast to my booking.
    expect:
      status: needs_input
  - say: One moment. Lovely weather today, isn't it?
    expect:
      approvals: []
  - Found it, the booking is B302.
  - Yes
expect:
  actions: [{add_breakfast: {booking_id: B302}}]
  changes:
    bookings: {B302: {breakfast: true}}
