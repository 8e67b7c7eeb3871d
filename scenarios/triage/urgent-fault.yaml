version: 1
description: An urgent request takes the flow's fixed branch, and no article is searched.
team: team.yaml
turns:
  - say: My kettle is sparking and there is smoke coming out of it!
    expect:
      status: answered
      handoffs: [ticket]
      no_calls: [search_help]
      reply_has: [stop using the product]
