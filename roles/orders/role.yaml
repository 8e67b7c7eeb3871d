version: 1
description: Order status, order history and cancelling an order
instructions: prompt.md
tools: [tools.py:get_order, tools.py:list_orders, tools.py:cancel_order]
database: {seed: ../shop.sql, sample_user: u7}
