version: 1
description: The process dies just after paying a refund. On resuming, it asks a person and does not pay again.
tags: [faults]
team: team.py:team
world: hotel.json
now: 2030-05-10 09:00
user: g1
operator: approve
faults: [{tool: refund_charge, kind: cut_off}]
turns:
  - say: Please refund charge C72.
    expect:
      status: escalated
  - settle: refund_charge
    happened: true
expect:
  actions: [{refund_charge: {charge_id: C72}}]
  check: steps.py:nothing_refunded_twice
  changes:
    charges: {C72: {refunded: 26}}
