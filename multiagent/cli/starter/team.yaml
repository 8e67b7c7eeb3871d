version: 1
name: desk
# With no `model`, it is $MULTIAGENT_MODEL, or else the embedded one, which needs no key.
# model: openai:NAME
budget: {tokens: 60000, rounds: 40, seconds: 900}
database:
  seed: data.sql    # fills the database on first use, and afresh for every scenario
  sample_user: u7   # who `ask` and `chat` speak as without --user
workers:
  orders:
    description: Order status and cancelling an order
    tools: [tools.py:get_order, tools.py:cancel_order]
  billing:
    description: Invoices and what the customer owes
    tools: [tools.py:get_invoice]
