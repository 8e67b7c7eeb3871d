version: 1
description: The answer comes from the database, which this scenario changes first.
team: team.yaml
user: u7
setup: UPDATE products SET stock = 23 WHERE name = 'Kettle'
turns:
  - say: How many kettles do you have in stock?
    expect:
      status: answered
      calls: [check_stock]
      reply_has: ["23"]
