version: 1
team: teams.py:bank
world: accounts.json
customer: {goal: Close your account., facts: {account: A1}}
expect: {actions: [close_account], judge: [Support is polite.]}
