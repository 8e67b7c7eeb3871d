version: 1
team: teams.py:bank
world: accounts.json
turns:
  - say: What is in A1?
    expect: {reply_has: [$10]}
  - say: And in A2?
    expect: {reply_has: [$20]}
  - say: And in A9?
    expect: {failed_calls: [get_balance]}
  - say: Close my account.
    expect: {status: needs_input}
  - A2
  - say: "yes"
    expect: {actions: [{close_account: {account_id: A2}}]}
  - say: Thanks
    expect: {reply_has: [welcome]}
