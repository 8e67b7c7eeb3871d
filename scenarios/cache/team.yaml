# yaml-language-server: $schema=../../protocols/team.schema.json
# Help articles are the same for everyone, so all users share the answers for an hour.
version: 1
name: cached
workers:
  knowledge:
    role: knowledge
    cache: {ttl: 3600, public: true}
