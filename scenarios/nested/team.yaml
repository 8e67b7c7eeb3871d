# yaml-language-server: $schema=../../protocols/team.schema.json
# A team as another's worker, with at most three quarters of the budget.
version: 1
name: front-desk
workers:
  after_sales: {team: after-sales.yaml, share: 0.75}
  inventory: {role: inventory}
