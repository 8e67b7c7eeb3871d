version: 1
description: The application says which order the customer is looking at.
team: team.yaml
user: u7
facts: {order_id: A1002}
turns:
  - say: What is the status of this order?
    expect:
      status: answered
      calls: [{get_order: {order_id: A1002}}]
      reply_has: [[processing, processed]]
