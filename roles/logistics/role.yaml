version: 1
description: Tracking a parcel, delivery dates and changing the delivery address
instructions: prompt.md
tools: [tools.py:track_parcel, tools.py:change_address]
database: {seed: ../shop.sql, sample_user: u7}
