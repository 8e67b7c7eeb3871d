version: 1
team: teams.py:typed
world: accounts.json
turns:
  - say: What is in A1?
    expect: {output: {total: 10}}
