# yaml-language-server: $schema=../../protocols/team.schema.json
# A flow as a team's whole logic. Code finds and adds up the orders; models only write and review.
version: 1
name: weekly-report
database: {seed: sales.sql}
workers:
  report:
    description: Sums up last week's large orders by customer
    steps:
      orders:
        tool: tools.py:large_orders
        args: {minimum: "{{facts.minimum or 1000}}"}
      quiet_week:
        when: not orders
        reply: There were no large orders last week.
      customers:
        function: tools.py:by_customer
      summary:
        until: verdict.passed
        at_most: 3
        steps:
          draft:
            worker: {role: writer, variables: {audience: the head of sales}}
            goal: Sum up last week's large orders. Give each customer's name, number of orders and total.
            args: {customers: "{{customers}}", to_fix: "{{summary.verdict.reason or 'nothing'}}"}
          verdict:
            worker: reviewer
            goal: Check the draft against the customers' figures.
            args: {customers: "{{customers}}", draft: "{{draft}}"}
      send:
        reply: "{{summary.draft}}"
