# yaml-language-server: $schema=../../protocols/team.schema.json
# With examples and the `local` extra, a clear request skips the supervisor's call.
version: 1
name: routed
router: true
workers:
  logistics:
    role: logistics
    examples:
      - Where is my parcel?
      - Track my package
      - When will my delivery arrive?
      - Has the courier got my parcel yet?
      - Which carrier has my shipment?
      - Where is the parcel for my order?
      - My package has not arrived
      - Change my delivery address
      - Send it to another address
      - What day is my parcel due?
  inventory:
    role: inventory
    examples:
      - Do you have kettles in stock?
      - Is the desk lamp available?
      - How many headphones are left?
      - How much does a coffee mug cost?
      - Is the backpack sold out?
      - Are there any mugs in stock?
      - What is the price of the lamp?
      - I want to buy two mugs
      - Order a kettle for me
      - Can I buy some headphones?
