"""The team and role file formats."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from multiagent.budget import Budget
from multiagent.files.resources import ModelEntry, ToolEntry
from multiagent.files.schema import Many, Section, Text, Versioned
from multiagent.records.base import Json
from multiagent.records.calls import Settings

INSTRUCTIONS = dict.fromkeys(["instruction", "prompt", "system", "system_prompt", "backstory"], "instructions")
AGENT_SPELLINGS = {"llm": "model", "model_settings": "settings", "guardrails": "constraints", **INSTRUCTIONS}
AGENT_SPELLINGS |= {key: f"settings: {{{key}: ...}}" for key in Settings.model_fields}


def _phrases(phrases: Json) -> Json:
    for key, value in phrases.items():
        if not all(isinstance(text, str) for text in (value.values() if isinstance(value, dict) else [value])):
            raise ValueError(f"{key} should be text, or a language's phrases by key.")
    return phrases


def _switch_or_name(value: Any) -> Any:
    if not isinstance(value, bool | str) or str(value).lower() in ("yes", "no", "on", "off"):
        raise ValueError("write true, false, or the name of an embedding model.")
    return value


class DatabaseEntry(Section):
    """A SQLite database that tools reach as `ctx.deps.db`."""

    seed: Text | None = None
    """A SQL script that fills a new database."""
    path: Text | None = None
    """Default: under .multiagent/ beside the team file."""
    sample_user: Text | None = None
    """Who the `ask` and `chat` commands speak as without --user."""

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not self.seed and not self.path:
            raise ValueError("give a `seed`, a `path`, or both.")
        return self


class CheckEntry(Section):
    shorthand: ClassVar = "python"

    python: Text | None = None
    """A function, as file.py:name."""
    criteria: Text | None = None
    """What a model judges by."""
    model: ModelEntry | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.python) == bool(self.criteria) or (self.python and self.model):
            raise ValueError("each check is file.py:name, or has `criteria` and an optional `model`.")
        return self


class CacheEntry(Section):
    """The arguments of `Cache`."""

    ttl: float | None = Field(None, gt=0)
    """Seconds."""
    public: bool | None = None
    """Share answers among users. The worker then gets no identity, facts or memory."""
    size: int | None = Field(None, gt=0)
    """The most answers kept."""


class Agent(Section):
    model: ModelEntry | None = None
    settings: Settings | None = None
    instructions: Text | None = None
    """Text, or the name of a .md or .txt file."""
    constraints: Many[Text] | None = None
    """Hard rules, each text or the name of a .md or .txt file."""
    review: Many[CheckEntry] | None = None
    """Checks that can send an answer back."""


class Duties(Agent):
    spellings: ClassVar = {
        **AGENT_SPELLINGS,
        **dict.fromkeys(["goal", "handoff_description"], "description"),
        **dict.fromkeys(["toolsets", "functions", "mcp_servers"], "tools"),
        **dict.fromkeys(["output_type", "output_schema", "response_format", "expected_output"], "output"),
        "tool_choice": "require_tool",
        "flow": "steps",
        "vars": "variables",
    }

    description: Text | None = None
    """One line that tells the supervisor what this worker does."""
    tools: Many[ToolEntry] | None = None
    examples: Many[Text] | None = None
    """Requests that belong to this worker."""
    output: Annotated[Any, WithJsonSchema({"type": ["string", "object"]})] = None
    """A JSON Schema, or a type as file.py:Name."""
    require_tool: bool | None = None
    """It may not answer before it has used a tool."""
    cache: CacheEntry | None = None
    variables: dict[str, Text | None] = Field(default_factory=dict)
    """Values for the {{variables}} in its texts. In a role, one with no value must be given by the team."""


class StepEntry(Section):
    """One step of a flow. Conditions are expressions, and other values may hold {{expressions}}."""

    spellings: ClassVar = {
        **dict.fromkeys(["if", "condition"], "when"),
        **dict.fromkeys(["needs", "depends_on"], "after"),
        **dict.fromkeys(["for_each", "foreach", "map"], "each"),
        **dict.fromkeys(["with", "inputs", "arguments"], "args"),
        **dict.fromkeys(["max", "max_iterations", "limit"], "at_most"),
        **dict.fromkeys(["agent", "role"], "worker"),
        "team": "worker: {team: FILE}",
        "while": "until",
    }

    worker: WorkerEntry | None = None
    tool: ToolEntry | None = None
    function: Text | None = None
    """file.py:name. It must change nothing outside itself: that is a tool's job."""
    steps: Annotated[dict[str, StepEntry], Field(min_length=1)] | None = None
    ask: Text | None = None
    """A question for the customer."""
    reply: Any = None
    """Ends the flow with this."""
    args: Json | None = None
    goal: Text | None = None
    after: Many[Text] | None = None
    """The steps that it waits for. Default: the one above it."""
    when: Text | None = None
    """It runs only if this is true."""
    each: Text | None = None
    """A list. The step runs once for each `item`."""
    until: Text | None = None
    """It repeats until this is true."""
    at_most: int | None = None
    """The most items or attempts."""
    at_once: int | None = None
    """How many items run at a time."""
    optional: bool | None = None
    """If it fails, its output is null and the flow goes on."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if [self.worker, self.tool, self.function, self.steps, self.ask, self.reply].count(None) != 5:
            raise ValueError("a step has exactly one of `worker`, `tool`, `function`, `steps`, `ask` and `reply`.")
        if blank := next((key for key, value in self if value is None and key in self.model_fields_set), None):
            raise ValueError(f"`{blank}` has no value. Give one, or remove the key.")  # a blank `when` would be true
        return self


class WorkerEntry(Duties):
    shorthand: ClassVar = "role"

    role: Text | None = None
    """A ready-made role's name, or the path of a role's folder. Other keys here replace the role's."""
    team: Text | None = None
    """A team file, whose whole team acts as this worker. Other keys here replace that file's."""
    share: float | None = Field(None, gt=0, le=1)
    """The most that a nested team may use, as a fraction of the budget."""
    function: Text | None = None
    """file.py:name of a function that takes a Handoff, in place of a model."""
    steps: Annotated[dict[str, StepEntry], Field(min_length=1)] | None = None
    """A flow: fixed steps by name, in place of a model."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        for kind, keys in (
            ("team", {"share", *Agent.model_fields}),
            ("function", {"examples"}),
            ("steps", {"examples"}),
        ):
            if getattr(self, kind) and (others := sorted(self.model_fields_set - {kind, "description", *keys})):
                raise ValueError(f"`{others[0]}` does not go with `{kind}`. Give it to a worker that has a model.")
        if self.share and not self.team:
            raise ValueError("`share` goes with `team`.")
        return self


class RoleFile(Duties, Versioned):
    """role.yaml: a reusable worker."""

    description: Text
    database: DatabaseEntry | None = None
    """The sample data for a team that names no database."""


class TeamFile(Agent, Versioned):
    """A team: its workers, models and limits."""

    spellings: ClassVar = {
        **AGENT_SPELLINGS,
        **dict.fromkeys(["agents", "sub_agents", "members"], "workers"),
        **dict.fromkeys(["steps", "flow", "tasks"], "workers: {NAME: {steps: ...}}"),
        **dict.fromkeys(["max_turns", "max_iter", "limits", "usage_limits"], "budget"),
    }

    name: Text = "team"
    description: Text | None = None
    """One line that tells another team's supervisor what this team does."""
    workers: dict[str, WorkerEntry] = Field(min_length=1)
    roles: Many[Text] = Field(default_factory=list)
    """Folders of your own roles, searched before the ready-made ones."""
    variables: dict[str, Text] = Field(default_factory=dict)
    """Values for the {{variables}} in the team's texts and those of all its workers."""
    budget: Budget | None = None
    """Limits for one turn."""
    conversation_budget: Budget | None = None
    daily_budget: Budget | None = None
    """Limits for one user in one day."""
    store: Text | None = None
    """A SQLite file, :memory: or a Postgres URL. Default: under .multiagent/ beside this file."""
    database: DatabaseEntry | None = None
    deps: Text | None = None
    """A factory of `ctx.deps`, as file.py:name. It takes (user), or (user, db) if there is a database."""
    phrases: Annotated[Json, AfterValidator(_phrases)] | None = None
    """Replacements for the runtime's own messages, by key, or by language and key."""
    approval_days: float | None = Field(None, gt=0)
    """How long an approval waits before it expires."""
    retention_days: float | None = Field(None, gt=0)
    """Delete what is older than this. Default: keep it."""
    memory: bool | None = None
    """Whether each user has long-term memory."""
    router: Annotated[Any, AfterValidator(_switch_or_name), WithJsonSchema({"type": ["boolean", "string"]})] = None
    """true, false, or the name of an embedding model."""
    follow_up: Literal["worker", "supervisor"] | None = None
    """Who receives a customer's next message: the worker that replied last (the default), or the supervisor."""
    keep_prompts: bool | None = None
    """Store what each model call saw."""
    hooks: Many[Text] = Field(default_factory=list)
    """Each as file.py:name."""
