version: 1
description: Refunding a delivered order, and the status of a refund
instructions: prompt.md
tools: [tools.py:refund_order, tools.py:get_refund]
database: {seed: ../shop.sql, sample_user: u7}
