# Example Prometheus rules for `multiagent serve`. The thresholds are starting points: set them from your own traffic.
groups:
  - name: multiagent
    rules:
      - alert: WriteInDoubt
        expr: increase(multiagent_inbox_items_total{kind="doubt"}[10m]) > 0
        labels: {severity: page}
        annotations: {summary: A write may or may not have happened. Check it and settle it in the inbox.}
      - alert: TurnsFailing
        expr: >
          sum(rate(multiagent_turns_total{status=~"failed|out_of_budget"}[10m]))
          / sum(rate(multiagent_turns_total[10m])) > 0.05
        for: 10m
        labels: {severity: page}
        annotations: {summary: More than 5% of turns fail or run out of budget.}
      - alert: QueueStalled
        expr: max(multiagent_queue_oldest_seconds) > 60
        for: 2m
        labels: {severity: page}
        annotations: {summary: A message has waited over a minute to start.}
      - alert: ModelFailing
        expr: >
          sum by (model) (rate(multiagent_model_calls_total{outcome!="ok"}[5m]))
          / sum by (model) (rate(multiagent_model_calls_total[5m])) > 0.2
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "More than 20% of calls to {{ $labels.model }} fail."}
      - alert: ToolFailing
        expr: >
          sum by (tool) (rate(multiagent_tool_calls_total{outcome="error"}[10m]))
          / sum by (tool) (rate(multiagent_tool_calls_total[10m])) > 0.2
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "More than 20% of calls to {{ $labels.tool }} fail."}
      - alert: SlowFirstToken
        expr: histogram_quantile(0.95, sum by (le) (rate(multiagent_first_token_seconds_bucket[10m]))) > 8
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: One customer in twenty waits over 8 s for the first text.}
      - alert: SpendingHigh
        expr: sum(increase(multiagent_cost_dollars_total[1h])) > 20
        labels: {severity: ticket}
        annotations: {summary: Models cost more than $20 in the last hour.}
