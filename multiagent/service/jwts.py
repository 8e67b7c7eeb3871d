"""Checks JWTs. Loaded only if they are in use, since the cryptography is slow to import."""

import asyncio
from contextlib import suppress

import jwt

from multiagent import logs
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError
from multiagent.service.options import Options
from multiagent.service.problems import busy

CLOCK_SKEW = 30
PUBLIC_KEY_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")


class Verifier:
    def __init__(self, options: Options) -> None:
        self._audience, self._issuer = options.jwt_audience, options.jwt_issuer
        self._keys = (
            _load_keys(options.jwt_key) if options.jwt_key else jwt.PyJWKClient(str(options.jwks_url), timeout=5)
        )

    async def claims(self, token: str) -> Json | None:
        try:
            key = await self._select_key(token)
            return jwt.decode(
                token,
                key,
                [key.algorithm_name],
                {"require": ["exp", "sub"]},
                audience=self._audience,
                issuer=self._issuer,
                leeway=CLOCK_SKEW,
            )
        except jwt.PyJWKClientConnectionError as error:
            logs.fault("keys_unreachable", error)
            raise busy(503, "the service cannot check tokens just now. Try again.") from None
        except jwt.PyJWTError:
            return None

    async def _select_key(self, token: str) -> jwt.Key | jwt.PyJWK:
        if isinstance(self._keys, jwt.PyJWKClient):
            return await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token)
        algorithm = jwt.get_unverified_header(token).get("alg")
        for key in self._keys:
            if key.algorithm_name == algorithm:
                return key
        raise jwt.InvalidAlgorithmError("jwt_key does not support the token's algorithm")


def _load_keys(jwt_key: str) -> list[jwt.Key]:
    """Bind `jwt_key` to each algorithm that its type supports, so that a token cannot select another."""
    keys = []
    algorithms = PUBLIC_KEY_ALGORITHMS if "-----BEGIN" in jwt_key else ("HS256",)
    for algorithm in algorithms if "PRIVATE KEY" not in jwt_key else ():
        with suppress(jwt.InvalidKeyError):
            keys.append(jwt.Key.load(jwt_key, algorithm))
    if not keys:
        raise ConfigError("jwt_key must be a secret, or an RSA, EC or Ed25519 public key as PEM")
    return keys
