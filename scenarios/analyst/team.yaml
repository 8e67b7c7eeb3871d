# yaml-language-server: $schema=../../protocols/team.schema.json
version: 1
name: analyst
workers:
  analyst:
    role: analyst
    variables: {notes: Totals are in US dollars.}
