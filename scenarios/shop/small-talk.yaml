version: 1
description: Small talk is no answer to a confirmation, so nothing is written until the customer says yes.
tags: [small-talk]
team: team.yaml
user: u7
turns:
  - say: Please cancel order A1002.
    expect:
      status: needs_approval
  - say: By the way, how is your day going?
    expect:
      changes: {}
  - Anyway, cancel order A1002.
  - Yes
expect:
  actions: [{cancel_order: {order_id: A1002}}]
  changes:
    orders: {A1002: {status: cancelled}}
    products: {P500: {stock: 42}}
