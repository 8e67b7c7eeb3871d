"""Fixed graphs of steps, for work that no model needs to plan."""

from multiagent.agents.flows.flow import Flow
from multiagent.agents.flows.step import Step, StepError

__all__ = ["Flow", "Step", "StepError"]
