"""What every agent uses to run one step."""
