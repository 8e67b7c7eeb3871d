# yaml-language-server: $schema=../../protocols/team.schema.json
# The five shop roles share one sample database, made on first use in .multiagent/ beside this file.
version: 1
name: shop
budget: {tokens: 60000, rounds: 40, seconds: 1800}
workers:
  orders: {role: orders}
  refunds: {role: refunds}
  inventory: {role: inventory}
  logistics: {role: logistics}
  knowledge: {role: knowledge}
