version: 1
description: An operator approves the refund of a wrong charge.
tags: [write]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
operator: approve
turns:
  - I never used the minibar. Please refund charge C71.
expect:
  actions: [{refund_charge: {charge_id: C71}}]
  changes:
    charges: {C71: {refunded: 18}}
