version: 1
team: teams.py:nested
world: accounts.json
turns:
  - What is in A1?
  - say: And in A2?
    expect: {reply_has: [$20]}
