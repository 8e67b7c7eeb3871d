# yaml-language-server: $schema=../../protocols/team.schema.json
# A flow that branches on a model's typed output.
version: 1
name: triage
workers:
  intake:
    description: Sorts a request, and answers it if it is about policy
    steps:
      ticket:
        worker: {role: triage, variables: {categories: "policy question, product fault, other"}}
      urgent:
        when: ticket.urgent
        reply: Please stop using the product and call our support line now.
      answer:
        worker: knowledge
        args: {}
