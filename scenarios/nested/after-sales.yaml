# yaml-language-server: $schema=../../protocols/team.schema.json
version: 1
name: after-sales
description: Orders that were already placed, including their status, cancellation and refunds
workers:
  orders: {role: orders}
  refunds: {role: refunds}
