version: 1
description: The model's provider refuses each agent twice, and the customer does not notice.
tags: [faults]
team: team.yaml
user: u7
faults: [{model: "*", kind: rate_limit, times: 2}]
turns:
  - say: What is the status of order A1002?
    expect:
      status: answered
      calls: [{get_order: {order_id: A1002}}]
      reply_has: [[processing, processed]]
