version: 1
description: Product prices and stock, and buying a product
instructions: prompt.md
tools: [tools.py:check_stock, tools.py:place_order]
database: {seed: ../shop.sql, sample_user: u7}
