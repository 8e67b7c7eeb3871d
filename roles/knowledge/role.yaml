version: 1
description: General questions on shop policy, such as returns, shipping costs, warranty, payment and opening hours
instructions: prompt.md
tools: [{documents: articles}]
require_tool: true
