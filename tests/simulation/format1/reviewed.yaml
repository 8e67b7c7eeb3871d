version: 1
team: teams.py:reviewed
world: accounts.json
turns:
  - say: What is in A1?
    expect: {reply_has: [A1 has $10]}
