# yaml-language-server: $schema=../../protocols/team.schema.json
# A reply that holds an amount or an identifier with no source is sent back.
version: 1
name: reviewed
review: [multiagent:sourced]
workers:
  orders: {role: orders}
