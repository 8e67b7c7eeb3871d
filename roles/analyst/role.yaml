version: 1
description: Answers questions about totals, counts and trends by querying the database
instructions: prompt.md
variables:
  notes: ""
tools: [tools.py:list_tables, tools.py:run_sql]
require_tool: true
database: {seed: ../shop.sql, sample_user: u7}
