"""Models: hosted, self-hosted, embedded and scripted, behind one interface."""

from multiagent.models.model import Model
from multiagent.models.prices import Price
from multiagent.models.scripted import ScriptedModel

__all__ = ["Model", "Price", "ScriptedModel"]
