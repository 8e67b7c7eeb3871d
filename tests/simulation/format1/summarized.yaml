version: 1
team: teams.py:bank
world: accounts.json
turns:
  - Message 1
  - Message 2
  - Message 3
  - Message 4
  - Message 5
  - Message 6
  - Message 7
  - Message 8
  - Message 9
  - Message 10
  - Message 11
  - Message 12
  - Message 13
expect: {reply_has: [Reply 13]}
