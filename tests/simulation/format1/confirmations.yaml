version: 1
team: teams.py:bank
world: accounts.json
turns:
  - Close A1.
  - say: No thanks, I want to keep it for now
    expect: {actions: []}
  - Close A1 after all.
  - say: Close A2 instead.
    expect: {approvals: [{close_account: {account_id: A2}}]}
  - say: That sounds good to me, thank you very much
    expect: {actions: [{close_account: {account_id: A2}}]}
