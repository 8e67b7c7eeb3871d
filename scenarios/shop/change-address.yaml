version: 1
description: The new address is taken from the customer's own words.
team: team.yaml
user: u7
turns:
  - say: Change the delivery address of order A1002 to 5 Oak Road, Riverton
    expect:
      approvals: [{change_address: {order_id: A1002}}]
  - say: Yes
    expect:
      database:
        - query: SELECT id FROM orders WHERE address LIKE '5 Oak Road%'
          rows: [{id: A1002}]
