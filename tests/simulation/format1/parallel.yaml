version: 1
team: teams.py:bank
world: accounts.json
turns:
  - say: What is in A1 and A2?
    expect: {reply_has: [$10, $20], calls: [{get_balance: {account_id: A1}}, {get_balance: {account_id: A2}}]}
