"""How a team is served."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, HttpUrl, ValidationError, model_validator

from multiagent.records.base import Record
from multiagent.records.errors import ConfigError

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: given.replace(",", " ").split() if isinstance(given, str) else given)
]
Token = Annotated[str | None, Field(min_length=16, repr=False)]
SECRET = r"^whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}=*)?$"  # 24 bytes or more, as base64
MAKE_SECRET = "echo whsec_$(openssl rand -base64 32)"


class Options(Record):
    model_config = ConfigDict(hide_input_in_errors=True)

    token: Token = None  # an operator's; generated if the host application does not sign callers in
    metrics_token: Token = None  # opens /metrics and nothing else
    jwt_key: str | None = Field(default=None, min_length=32, repr=False)  # an HS256 secret, or a public key as PEM
    jwks_url: HttpUrl | None = None
    jwt_audience: str | None = None
    jwt_issuer: str | None = None
    hosts: Names = ()  # accepted in the Host header, beside loopback's
    origins: Names = ()  # other sites whose pages may call the API

    draft: bool = False
    webhook_url: HttpUrl | None = Field(default=None, repr=False)
    webhook_secret: str | None = Field(default=None, repr=False)
    metrics: bool = True
    trace_content: bool = False

    max_body: int = Field(default=2**20, gt=0)  # bytes
    rate: int = Field(default=60, gt=0)  # one customer's messages in a minute
    concurrency: int | None = Field(default=None, gt=0)  # turns at once; 1,000, or 1 on the embedded model
    queue: int = Field(default=2000, gt=0)  # jobs that wait to start
    wait: float = Field(default=120, gt=0)  # seconds before a waiting request is told to poll
    grace: float = Field(default=25, ge=0)  # seconds for running turns to end at shutdown
    poll: float = Field(default=1, gt=0)  # seconds between looks at what other processes have stored

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.webhook_url) != bool(self.webhook_secret):
            raise ValueError("webhook_url and webhook_secret go together: set both")
        if self.webhook_secret and not re.fullmatch(SECRET, self.webhook_secret):
            raise ValueError("webhook_secret must be whsec_ and 24 bytes or more as base64. Make one: " + MAKE_SECRET)
        if self.jwks_url and (self.jwt_key or not self.jwt_audience):
            raise ValueError("jwks_url needs jwt_audience, and takes the place of jwt_key")
        return self

    @classmethod
    def from_environment(cls, **overrides: Any) -> Self:
        """Each option from MULTIAGENT_ and its name in capitals, unless an override is not None."""
        found = {name: value for name in cls.model_fields if (value := os.environ.get(f"MULTIAGENT_{name.upper()}"))}
        try:
            return cls.model_validate(found | {name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            where = "".join(f"{name} (MULTIAGENT_{str(name).upper()}): " for name in problem["loc"][:1])
            raise ConfigError(where + problem["msg"].removeprefix("Value error, ")) from None
