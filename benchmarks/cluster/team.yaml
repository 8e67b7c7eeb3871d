version: 1
name: trial
router: false
workers:
  orders:
    description: Looks up and cancels orders
    tools: [tools.py:look, tools.py:cancel]
  billing:
    description: Refunds
    tools: [tools.py:refund]
